package gpt2

import (
	"math"
	"strings"
	"testing"
)

func TestBadConfigsAreRefused(t *testing.T) {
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
