//go:build torch

package sample_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

// After so few steps the models are unsure enough for a wrong position or head to show.
func TestGreedyTokensAreThoseOfTransformers(t *testing.T) {
	python := jobtest.Python(t)
	for name, changes := range map[string][]string{"gpt2": {"mesh.fsdp=2"}, "llama": {"model.arch=llama", "model.kv_heads=2", "mesh.tensor=2"}} {
		t.Run(name, func(t *testing.T) {
			out := recite(t, append(changes, "train.steps=60", "mesh.workers=1")...)
			ours, theirs := []string{out, "--ids", "--temperature=0", "--tokens=50"}, []string{"../../bench/peers/generate.py", export(t, out), "50"}
			for _, prompt := range []string{"t", "a lazy fox", verse[:30]} {
				ids := strings.Trim(fmt.Sprintf("%d", []byte(prompt)), "[]")
				ours, theirs = append(ours, "--prompt", ids), append(theirs, ids)
			}
			got, want := sample(t, ours...), results(t, exec.CommandContext(t.Context(), python, theirs...))
			for i := range 3 {
				if !slices.Equal(got[i].Tokens, want[i].Tokens) || len(slices.Compact(slices.Clone(want[i].Tokens))) < 10 {
					t.Errorf("prompt %d gives %q; transformers gives %q, which must vary", i+1, string(got[i].Tokens), string(want[i].Tokens))
				}
			}
		})
	}
}
