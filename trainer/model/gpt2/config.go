package gpt2

import (
	"cmp"
	"fmt"

	"github.com/waypost/waypost/trainer/internal/hf"
)

// Config describes a GPT-2. The fields after Vocab are optional.
type Config struct {
	Layers, Width, Heads, Context, Vocab int

	Dropout   Dropout
	Positions int     // rows of the position table, at least Context; default Context
	Inner     int     // width of the MLP; default 4*Width
	Epsilon   float64 // of the layer norms; default 1e-5
}

// Dropout holds the rates of a GPT-2's three kinds of dropout.
type Dropout struct{ Embedding, Attention, Residual float64 }

func (c Config) withDefaults() Config {
	c.Positions = cmp.Or(c.Positions, c.Context)
	c.Inner = cmp.Or(c.Inner, 4*c.Width)
	c.Epsilon = cmp.Or(c.Epsilon, 1e-5)
	return c
}

func (c Config) validate() error {
	err := cmp.Or(
		hf.Within("layers", c.Layers, hf.MaxLayers), hf.Within("width", c.Width, hf.MaxWidth), hf.Within("heads", c.Heads, hf.MaxSize),
		hf.Within("context", c.Context, hf.MaxSize), hf.Within("vocab", c.Vocab, hf.MaxSize),
		hf.Within("positions", c.Positions, hf.MaxSize), hf.Within("inner width", c.Inner, hf.MaxSize),
		hf.Context(c.Context, c.Positions), hf.Dropout(c.Dropout.Embedding, c.Dropout.Attention, c.Dropout.Residual), hf.Epsilon(c.Epsilon),
	)
	switch {
	case err != nil:
		return fmt.Errorf("gpt2: %w", err)
	case c.Width%c.Heads != 0:
		return fmt.Errorf("gpt2: width %d must be a multiple of heads %d", c.Width, c.Heads)
	}
	return nil
}

// hfSizes is the part of config.json that varies.
type hfSizes struct {
	Layers       int     `json:"n_layer" or:"num_hidden_layers"`
	Width        int     `json:"n_embd" or:"hidden_size"`
	Heads        int     `json:"n_head" or:"num_attention_heads"`
	Positions    int     `json:"n_positions" or:"max_position_embeddings"`
	Vocab        int     `json:"vocab_size"`
	Inner        int     `json:"n_inner"`
	Epsilon      float64 `json:"layer_norm_epsilon"`
	EmbedDropout float64 `json:"embd_pdrop"`
	AttnDropout  float64 `json:"attn_pdrop"`
	ResidDropout float64 `json:"resid_pdrop"`
}

var hfFixed = hf.Fixed{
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
	s := hfSizes{12, 768, 12, 1024, 50257, 0, 1e-5, 0.1, 0.1, 0.1}
	if err := hfFixed.Parse(data, &s); err != nil {
		return Config{}, fmt.Errorf("gpt2: %w", err)
	}
	c := Config{
		Layers: s.Layers, Width: s.Width, Heads: s.Heads, Context: s.Positions, Vocab: s.Vocab,
		Dropout: Dropout{s.EmbedDropout, s.AttnDropout, s.ResidDropout}, Inner: s.Inner, Epsilon: s.Epsilon,
	}.withDefaults()
	return c, c.validate()
}

func (c Config) hfConfig() []byte {
	options := map[string]any{
		"architectures": []string{"GPT2LMHeadModel"}, "model_type": "gpt2", "activation_function": "gelu_new", "tie_word_embeddings": true,
	}
	const endOfText = 50256 // Hugging Face's default for both
	if c.Vocab <= endOfText {
		options["bos_token_id"], options["eos_token_id"] = nil, nil
	}
	d := c.Dropout
	return hf.Encode(options, hfSizes{c.Layers, c.Width, c.Heads, c.Positions, c.Vocab, c.Inner, c.Epsilon, d.Embedding, d.Attention, d.Residual})
}
