package llama

import (
	"strings"
	"testing"
)

func TestBadConfigsAreRefusedByName(t *testing.T) {
	for config, want := range map[string]string{
		`{"model_type": "mistral"}`:                              "model_type",
		`{"hidden_act": "gelu"}`:                                 "hidden_act",
		`{"attention_bias": true}`:                               "attention_bias",
		`{"mlp_bias": true}`:                                     "mlp_bias",
		`{"sliding_window": 4096}`:                               "sliding_window",
		`{"quantization_config": {"bits": 4}}`:                   "quantization_config",
		`{"rope_scaling": {"type": "dynamic", "factor": 2}}`:     `rope_type is "dynamic"`,
		`{"rope_parameters": {"rope_type": "yarn"}}`:             `rope_type is "yarn"`,
		`{"rope_parameters": {"partial_rotary_factor": 0.5}}`:    "partial_rotary_factor",
		`{"rope_scaling": {"rope_type": "llama3", "factor": 8}}`: "low_freq_factor",
		`{"rope_theta": -1}`:                                     "rope_theta",
		`{"num_key_value_heads": 5}`:                             "multiple of kv_heads",
		`{"num_attention_heads": 0}`:                             "heads is 0",
		`{"head_dim": 7}`:                                        "turn pairs",
		`{"pad_token_id": 32000}`:                                "pad_token_id",
		`{"hidden_size": "wide"}`:                                "hidden_size",
	} {
		if _, err := ParseConfig([]byte(config)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a mention of %s", config, err, want)
		}
	}
}

const scaling = `"rope_type": "llama3", "factor": 32, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192`

func TestBothFormsOfRope(t *testing.T) {
	for _, config := range []string{
		`{"rope_theta": 500000, "rope_scaling": {` + scaling + `}}`,
		`{"rope_scaling": null, "rope_parameters": {"rope_theta": 500000, ` + scaling + `}}`,
	} {
		c, err := ParseConfig([]byte(config))
		if want := (Rope{500000, "llama3", 32, 1, 4, 8192}); err != nil || c.Rope != want {
			t.Errorf("%s: got %+v, %v", config, c.Rope, err)
		}
	}
}

func FuzzConfigRoundTrip(f *testing.F) {
	f.Add([]byte(`{}`))
	f.Add([]byte(`{"pad_token_id": -1, "tie_word_embeddings": true, "head_dim": 6, "rope_scaling": {` + scaling + `}}`))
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
		"norm.weight":       "model.norm.weight",
		"model.norm.weight": "model.norm.weight",
		"lm_head.weight":    "",
		"model.layers.0.self_attn.rotary_emb.inv_freq": "",
	} {
		if got, ok := (llama{Config{Tied: true}}).ParamName(stored); got != want || ok != (want != "") {
			t.Errorf("%s: got %q, %v", stored, got, ok)
		}
	}
}
