package arch_test

import (
	"strings"
	"testing"

	"github.com/waypost/waypost/trainer/arch"
	"github.com/waypost/waypost/trainer/job"
)

// config returns a config.json whose options start on line 2.
func config(kind, options string) []byte {
	return []byte(`{"model_type": "` + kind + "\",\n" + options + "}")
}

func TestBadConfigsAreRefusedByName(t *testing.T) {
	for kind, cases := range map[string]map[string]string{
		"mistral": {`"a": 1`: `line 1 of config.json sets model_type to "mistral"`},
		"gpt2": {
			`"activation_function": "gelu"`:           `line 2 of config.json sets activation_function to "gelu"; only`,
			`"tie_word_embeddings": false`:            "tie_word_embeddings",
			`"scale_attn_by_inverse_layer_idx": true`: "scale_attn_by_inverse_layer_idx",
			`"pruned_heads": {"0": [1]}`:              "pruned_heads",
			`"attn_pdrop": 1.3`:                       "dropout is 1.3",
			`"attn_pdrop": NaN`:                       "attn_pdrop to \"NaN\"; it must be a finite number",
			`"attn_pdrop": Infinity`:                  "it must be a finite number",
			`"n_layer": "2"`:                          `line 2 of config.json sets n_layer to "2"; it must be a whole number, without quotes`,
			`"n_layer": 2.05`:                         "it must be a whole number",
			`"n_layer": 0`:                            "layers is 0",
			`"n_head": 7`:                             "multiple of heads",
			`"vocab_size": 99999999999`:               "vocab",
			`"layer_norm_epsilon": -1`:                "epsilon",
			`"n_layers": 2`:                           `line 2 of config.json has the unknown key "n_layers"; did you mean n_layer?`,
			`"Vocab-Size ": 2`:                        "did you mean vocab_size?",
			"\"n_layer\": 2,\r\n\"n_layer\": 3":       "sets n_layer on both line 2 and line 3",
			"\"n_layer\": 2,\n":                       "line 3 of config.json is not JSON",
			"// small\n\"n_layer\": 2":                "line 2 of config.json is not JSON",
		},
		"llama": {
			`"hidden_act": "gelu"`:                                 "hidden_act",
			`"attention_bias": true`:                               "attention_bias",
			`"mlp_bias": true`:                                     "mlp_bias",
			`"sliding_window": 4096`:                               "sliding_window",
			`"quantization_config": {"bits": 4}`:                   "quantization_config",
			`"rope_scaling": {"type": "dynamic", "factor": 2}`:     `rope_type is "dynamic"`,
			`"rope_scaling": {"type": "linear", "factor": "2"}`:    "factor must be a finite number",
			`"rope_scaling": "linear"`:                             "it must be an object",
			`"rope_parameters": {"rope_type": "yarn"}`:             `rope_type is "yarn"`,
			`"rope_parameters": {"partial_rotary_factor": 0.5}`:    "partial_rotary_factor",
			`"rope_scaling": {"rope_type": "llama3", "factor": 8}`: "low_freq_factor",
			`"rope_theta": -1`:                                     "rope_theta",
			`"num_key_value_heads": 5`:                             "multiple of kv_heads",
			`"num_attention_heads": 0`:                             "heads is 0",
			`"head_dim": 7`:                                        "turn pairs",
			`"pad_token_id": 32000`:                                "pad_token_id",
			`"hidden_size": "wide"`:                                "hidden_size",
		},
	} {
		for options, want := range cases {
			if _, err := arch.Load(config(kind, options), 0); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s with %s: got %v, want a mention of %s", kind, options, err, want)
			}
		}
	}
	for text, want := range map[string]string{"": "line 1 of", "[]": "must be an object", "{}": "has no model_type"} {
		if _, err := arch.Load([]byte(text), 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want a mention of %s", text, err, want)
		}
	}
}

func TestConfigsAsPeopleSaveThem(t *testing.T) {
	for _, options := range []string{
		`"n_layer": 2, "n_embd": 24, "n_head": 3, "n_positions": 16`,
		`"n_layer": 2.0, "n_embd": 24.00, "n_head": 3, "n_head": 3.0, "n_positions": 16, "n_inner": null, "pruned_heads": { }`,
		`"num_hidden_layers": 2, "n_layer": 5, "hidden_size": 24, "num_attention_heads": 3, "max_position_embeddings": 16`,
		`"n_layer": 2, "n_embd": 24, "n_head": 3, "num_attention_heads": null, "n_positions": 16`,
	} {
		j := job.Default()
		kept, err := arch.Adopt(j, config("gpt2", options+`, "limit": -Infinity, "note": "NaN \" 1.0", "rate": 1.0`))
		if m := j.Model; err != nil || m.Layers != 2 || m.Width != 24 || m.Heads != 3 || m.Context != 16 || m.Inner != 96 {
			t.Errorf("%s: got %+v, %v", options, m, err)
		}
		for _, want := range []string{`"limit": -1e999`, `"note": "NaN \" 1.0"`, `"rate": 1.0`} {
			if !strings.Contains(string(kept), want) {
				t.Errorf("%s is not in %s", want, kept)
			}
		}
	}
}

func FuzzConfigRoundTrip(f *testing.F) {
	f.Add(config("gpt2", `"n_inner": 7, "n_positions": 9, "attn_pdrop": 0.25, "resid_pdrop": 0, "layer_norm_epsilon": 1e-3`))
	f.Add(config("llama", `"a": NaN`))
	f.Add(config("llama", `"pad_token_id": -1, "tie_word_embeddings": true, "head_dim": 6, "rope_scaling":
		{"rope_type": "llama3", "factor": 32, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		model, err := arch.Load(data, 0)
		if err != nil {
			return
		}
		if again, err := arch.Load(model.HFConfig(), 0); err != nil || again != model {
			t.Errorf("%+v came back as %+v, %v", model, again, err)
		}
	})
}
