package gpt2

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Limits on a model's sizes, far above any published GPT-2.
const (
	maxLayers = 1 << 14
	maxSize   = 1 << 24
)

// Config describes a GPT-2. The fields after Vocab are optional.
type Config struct {
	Layers, Width, Heads, Context, Vocab int

	Dropout   float64 // on embeddings, attention weights and residuals
	Positions int     // rows of the position table, at least Context; default Context
	Inner     int     // width of the MLP; default 4*Width
	Epsilon   float64 // of the layer norms; default 1e-5
}

func (c Config) withDefaults() Config {
	c.Positions = cmp.Or(c.Positions, c.Context)
	c.Inner = cmp.Or(c.Inner, 4*c.Width)
	c.Epsilon = cmp.Or(c.Epsilon, 1e-5)
	return c
}

func (c Config) validate() error {
	for _, size := range []struct {
		name       string
		value, max int
	}{
		{"layers", c.Layers, maxLayers}, {"width", c.Width, maxSize / 16}, {"heads", c.Heads, maxSize},
		{"context", c.Context, maxSize}, {"vocab", c.Vocab, maxSize},
		{"positions", c.Positions, maxSize}, {"inner width", c.Inner, maxSize},
	} {
		if size.value < 1 || size.value > size.max {
			return fmt.Errorf("gpt2: %s is %d; it must be from 1 to %d", size.name, size.value, size.max)
		}
	}
	switch {
	case c.Width%c.Heads != 0:
		return fmt.Errorf("gpt2: width %d must be a multiple of heads %d", c.Width, c.Heads)
	case c.Context > c.Positions:
		return fmt.Errorf("gpt2: context is %d, but the model has only %d positions; use at most that", c.Context, c.Positions)
	case !(c.Dropout >= 0 && c.Dropout < 1):
		return fmt.Errorf("gpt2: dropout is %v; it must be at least 0 and below 1", c.Dropout)
	case !(c.Epsilon > 0 && c.Epsilon <= 1):
		return fmt.Errorf("gpt2: the layer norm's epsilon is %v; it must be above 0 and at most 1", c.Epsilon)
	}
	return nil
}

// hfSizes is the part of config.json that varies.
type hfSizes struct {
	Layers       int     `json:"n_layer"`
	Width        int     `json:"n_embd"`
	Heads        int     `json:"n_head"`
	Positions    int     `json:"n_positions"`
	Vocab        int     `json:"vocab_size"`
	Inner        int     `json:"n_inner"`
	Epsilon      float64 `json:"layer_norm_epsilon"`
	EmbedDropout float64 `json:"embd_pdrop"`
	AttnDropout  float64 `json:"attn_pdrop"`
	ResidDropout float64 `json:"resid_pdrop"`
}

// hfFixed holds the options that change what a model computes, each with the
// values that are implemented. The first is Hugging Face's default.
var hfFixed = map[string][]string{
	"model_type":                      {`"gpt2"`},
	"activation_function":             {`"gelu_new"`, `"gelu_pytorch_tanh"`, `"gelu_fast"`},
	"add_cross_attention":             {"false"},
	"scale_attn_weights":              {"true"},
	"scale_attn_by_inverse_layer_idx": {"false"},
	"tie_word_embeddings":             {"true"},
	"pruned_heads":                    {"{}"},
	"quantization_config":             {"null"},
}

// ParseConfig reads a Hugging Face config.json. Missing keys take Hugging Face's
// defaults, and an option that is not implemented is refused by name. Context is
// set to Positions; the caller may lower it.
func ParseConfig(data []byte) (Config, error) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	var options map[string]any
	if err := json.Unmarshal(data, &options); err != nil {
		return Config{}, fmt.Errorf("gpt2: read config.json: %w", err)
	}
	for _, key := range slices.Sorted(maps.Keys(hfFixed)) {
		value, _ := json.Marshal(options[key]) // it came from JSON
		if options[key] != nil && !slices.Contains(hfFixed[key], string(value)) {
			return Config{}, fmt.Errorf("gpt2: config.json sets %s to %s; only %s is implemented",
				key, value, strings.Join(hfFixed[key], " or "))
		}
	}
	hf := hfSizes{12, 768, 12, 1024, 50257, 0, 1e-5, 0.1, 0.1, 0.1}
	if err := json.Unmarshal(data, &hf); err != nil {
		return Config{}, fmt.Errorf("gpt2: read config.json: %w", err)
	}
	if hf.EmbedDropout != hf.ResidDropout || hf.AttnDropout != hf.ResidDropout {
		return Config{}, fmt.Errorf("gpt2: config.json sets embd_pdrop %v, attn_pdrop %v and resid_pdrop %v; only one rate for all three is implemented",
			hf.EmbedDropout, hf.AttnDropout, hf.ResidDropout)
	}
	c := Config{
		Layers: hf.Layers, Width: hf.Width, Heads: hf.Heads, Context: hf.Positions, Vocab: hf.Vocab,
		Dropout: hf.ResidDropout, Inner: hf.Inner, Epsilon: hf.Epsilon,
	}.withDefaults()
	return c, c.validate()
}

func (c Config) hfConfig() []byte {
	options := map[string]any{"architectures": []string{"GPT2LMHeadModel"}, "dtype": "float32"}
	for _, key := range []string{"model_type", "activation_function", "tie_word_embeddings"} {
		options[key] = json.RawMessage(hfFixed[key][0])
	}
	const endOfText = 50256 // Hugging Face's default for both
	if c.Vocab <= endOfText {
		options["bos_token_id"], options["eos_token_id"] = nil, nil
	}
	// Validated numbers and constants always encode.
	data, _ := json.Marshal(hfSizes{c.Layers, c.Width, c.Heads, c.Positions, c.Vocab, c.Inner, c.Epsilon, c.Dropout, c.Dropout, c.Dropout})
	_ = json.Unmarshal(data, &options)
	data, _ = json.MarshalIndent(options, "", "  ")
	return append(data, '\n')
}

// ParamName maps the name of a tensor in a Hugging Face file to the name of its
// parameter. It reports false for tensors that are no parameters: attention masks
// and the copy of the tied head.
func ParamName(stored string) (name string, ok bool) {
	if stored == "lm_head.weight" || strings.HasSuffix(stored, ".attn.bias") || strings.HasSuffix(stored, ".attn.masked_bias") {
		return "", false
	}
	return prefix + strings.TrimPrefix(stored, prefix), true
}

const prefix = "transformer."
