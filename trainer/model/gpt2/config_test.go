package gpt2

import (
	"math"
	"strings"
	"testing"
)

func TestBadConfigsAreRefusedByName(t *testing.T) {
	for config, want := range map[string]string{
		`{"model_type": "llama"}`:                   "model_type",
		`{"activation_function": "gelu"}`:           "activation_function",
		`{"tie_word_embeddings": false}`:            "tie_word_embeddings",
		`{"scale_attn_by_inverse_layer_idx": true}`: "scale_attn_by_inverse_layer_idx",
		`{"pruned_heads": {"0": [1]}}`:              "pruned_heads",
		`{"attn_pdrop": 1.3}`:                       "dropout is 1.3",
		`{"n_layer": "two"}`:                        "n_layer",
		`{"n_layer": 0}`:                            "layers is 0",
		`{"n_head": 7}`:                             "multiple of heads",
		`{"vocab_size": 99999999999}`:               "vocab",
		`{"layer_norm_epsilon": -1}`:                "epsilon",
		`{"n_layer": 2`:                             "config.json",
	} {
		if _, err := ParseConfig([]byte(config)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a mention of %s", config, err, want)
		}
	}
	for want, change := range map[string]func(*Config){
		"only 40 positions": func(c *Config) { c.Context = 41 },
		"dropout is 1":      func(c *Config) { c.Dropout.Embedding = 1 },
		"dropout is NaN":    func(c *Config) { c.Dropout.Residual = math.NaN() },
		"epsilon is +Inf":   func(c *Config) { c.Epsilon = math.Inf(1) },
	} {
		c := odd
		change(&c)
		if _, err := New(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a mention of %s", err, want)
		}
	}
}

func TestConfigWithBOMAndNulls(t *testing.T) {
	got, err := ParseConfig([]byte("\ufeff{\"n_embd\": 24, \"n_inner\": null,\r\n\"n_positions\": 8, \"attn_pdrop\": 0}"))
	want := Config{Layers: 12, Width: 24, Heads: 12, Context: 8, Vocab: 50257, Dropout: Dropout{0.1, 0, 0.1}, Positions: 8, Inner: 96, Epsilon: 1e-5}
	if err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzConfigRoundTrip(f *testing.F) {
	f.Add([]byte(`{}`))
	f.Add(withDropout(odd).withDefaults().hfConfig())
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := ParseConfig(data)
		if err != nil {
			return
		}
		if again, err := ParseConfig(c.hfConfig()); err != nil || again != c {
			t.Errorf("%+v came back as %+v, %v", c, again, err)
		}
	})
}

func TestParamName(t *testing.T) {
	for stored, want := range map[string]string{
		"wte.weight":                       "transformer.wte.weight",
		"transformer.h.0.attn.c_attn.bias": "transformer.h.0.attn.c_attn.bias",
		"h.0.attn.bias":                    "",
		"transformer.h.1.attn.masked_bias": "",
		"lm_head.weight":                   "",
	} {
		if got, ok := (gpt2{}).ParamName(stored); got != want || ok != (want != "") {
			t.Errorf("%s: got %q, %v", stored, got, ok)
		}
	}
}
