package llama

import (
	"cmp"
	"fmt"

	"github.com/waypost/waypost/trainer/internal/hf"
)

// Config describes a Llama. The fields after Vocab are optional.
type Config struct {
	Layers, Width, Heads, Context, Vocab int

	KVHeads   int     // heads of keys and values; default Heads
	HeadSize  int     // default Width/Heads
	Inner     int     // width of the MLP; default 8/3 of Width, rounded up to a multiple of 16
	Positions int     // the longest context that the model is meant for; default Context
	Epsilon   float64 // of the norms; default 1e-6
	Dropout   float64 // on attention weights
	Tied      bool    // the head is the token table
	Rope      Rope

	// If Padded, looking up the token Pad gives its row no gradient.
	Padded bool
	Pad    int
}

func (c Config) withDefaults() Config {
	c.KVHeads = cmp.Or(c.KVHeads, c.Heads)
	c.HeadSize = cmp.Or(c.HeadSize, c.Width/max(1, c.Heads))
	c.Inner = cmp.Or(c.Inner, (c.Width+5)/6*16)
	c.Positions = cmp.Or(c.Positions, c.Context)
	c.Epsilon = cmp.Or(c.Epsilon, 1e-6)
	c.Rope.Theta, c.Rope.Type = cmp.Or(c.Rope.Theta, 10000), cmp.Or(c.Rope.Type, "default")
	return c
}

func (c Config) validate() error {
	err := cmp.Or(
		hf.Within("layers", c.Layers, hf.MaxLayers), hf.Within("width", c.Width, hf.MaxWidth), hf.Within("heads", c.Heads, hf.MaxWidth),
		hf.Within("kv_heads", c.KVHeads, c.Heads), hf.Within("head size", c.HeadSize, hf.MaxSize/max(1, c.Heads)),
		hf.Within("context", c.Context, hf.MaxSize), hf.Within("vocab", c.Vocab, hf.MaxSize),
		hf.Within("positions", c.Positions, hf.MaxSize), hf.Within("inner width", c.Inner, hf.MaxSize),
		hf.Context(c.Context, c.Positions), hf.Dropout(c.Dropout), hf.Epsilon(c.Epsilon), c.Rope.validate(),
	)
	switch {
	case err != nil:
		return fmt.Errorf("llama: %w", err)
	case c.Heads%c.KVHeads != 0:
		return fmt.Errorf("llama: heads %d must be a multiple of kv_heads %d", c.Heads, c.KVHeads)
	case c.HeadSize%2 != 0:
		return fmt.Errorf("llama: a head has %d elements, but rotary positions turn pairs; make width / heads even", c.HeadSize)
	case c.Padded && (c.Pad < 0 || c.Pad >= c.Vocab):
		return fmt.Errorf("llama: pad_token_id is %d, outside the vocabulary of %d", c.Pad, c.Vocab)
	}
	return nil
}

// hfSizes is the part of config.json that varies.
type hfSizes struct {
	Layers    int     `json:"num_hidden_layers"`
	Width     int     `json:"hidden_size"`
	Heads     int     `json:"num_attention_heads"`
	KVHeads   int     `json:"num_key_value_heads"`
	HeadSize  int     `json:"head_dim"`
	Inner     int     `json:"intermediate_size"`
	Positions int     `json:"max_position_embeddings"`
	Vocab     int     `json:"vocab_size"`
	Epsilon   float64 `json:"rms_norm_eps"`
	Dropout   float64 `json:"attention_dropout"`
	Tied      bool    `json:"tie_word_embeddings"`
	Pad       *int    `json:"pad_token_id"`

	// Version 5 of transformers has rope_parameters in place of the other two, and reads both forms.
	Theta      float64 `json:"rope_theta"`
	Scaling    *hfRope `json:"rope_scaling,omitempty"`
	Parameters *hfRope `json:"rope_parameters,omitempty"`
}

type hfRope struct {
	Rope
	OldType string  `json:"type,omitempty"`
	Partial float64 `json:"partial_rotary_factor,omitempty"`
}

var hfFixed = hf.Fixed{
	"model_type":            {`"llama"`},
	"hidden_act":            {`"silu"`, `"swish"`},
	"attention_bias":        {"false"},
	"mlp_bias":              {"false"},
	"partial_rotary_factor": {"1"},
	"rope_interleaved":      {"false"},
	"sliding_window":        {"null"},
	"quantization_config":   {"null"},
}

// ParseConfig reads a Hugging Face config.json. Missing keys take Hugging Face's
// defaults, and an option that is not implemented is refused by name. Context is
// set to Positions; the caller may lower it.
func ParseConfig(data []byte) (Config, error) {
	s := hfSizes{Layers: 32, Width: 4096, Heads: 32, Inner: 11008, Positions: 2048, Vocab: 32000}
	if err := hfFixed.Parse(data, &s); err != nil {
		return Config{}, fmt.Errorf("llama: %w", err)
	}
	rope := cmp.Or(s.Scaling, s.Parameters, &hfRope{})
	if rope.Partial != 0 && rope.Partial != 1 {
		return Config{}, fmt.Errorf("llama: config.json sets partial_rotary_factor to %v; only 1 is implemented", rope.Partial)
	}
	rope.Theta, rope.Type = cmp.Or(rope.Theta, s.Theta), cmp.Or(rope.Type, rope.OldType)
	c := Config{
		Layers: s.Layers, Width: s.Width, Heads: s.Heads, Context: s.Positions, Vocab: s.Vocab, KVHeads: s.KVHeads,
		HeadSize: s.HeadSize, Inner: s.Inner, Epsilon: s.Epsilon, Dropout: s.Dropout, Tied: s.Tied, Rope: rope.Rope,
	}.withDefaults()
	if s.Pad != nil {
		if c.Padded, c.Pad = true, *s.Pad; c.Pad < 0 {
			c.Pad += c.Vocab // as in Python
		}
	}
	return c, c.validate()
}

func (c Config) hfConfig() []byte {
	s := hfSizes{
		Layers: c.Layers, Width: c.Width, Heads: c.Heads, KVHeads: c.KVHeads, HeadSize: c.HeadSize, Inner: c.Inner,
		Positions: c.Positions, Vocab: c.Vocab, Epsilon: c.Epsilon, Dropout: c.Dropout, Tied: c.Tied, Theta: c.Rope.Theta,
	}
	if c.Padded {
		s.Pad = &c.Pad
	}
	if c.Rope != (Rope{Theta: c.Rope.Theta, Type: "default"}) {
		s.Scaling = &hfRope{Rope: c.Rope}
	}
	return hf.Encode(map[string]any{
		"architectures": []string{"LlamaForCausalLM"}, "model_type": "llama", "hidden_act": "silu", "bos_token_id": nil, "eos_token_id": nil,
	}, s)
}
