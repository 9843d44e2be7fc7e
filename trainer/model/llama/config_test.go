package llama

import "testing"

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
