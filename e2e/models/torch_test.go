//go:build torch

package models_test

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

// The options that the recorded reference runs leave out, against transformers itself.
func TestOptionsMatchTransformers(t *testing.T) {
	dir := t.TempDir()
	python := func(args ...string) (results map[string]struct{ Loss, Norm float64 }) {
		cmd := exec.CommandContext(t.Context(), jobtest.Python(t), append([]string{"testdata/options.py", dir}, args...)...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "HF_HUB_OFFLINE=1"), t.Output()
		output, err := cmd.Output()
		if err == nil {
			err = json.Unmarshal(output, &results)
		}
		if err != nil || len(results) == 0 {
			t.Fatalf("options.py gave no results: %v", err)
		}
		return results
	}
	train := func(name string, settings ...string) {
		args := []string{"train", "--json", "--out", filepath.Join(dir, name+".run"), "--data", filepath.Join(dir, "tokens")}
		for _, setting := range append(settings, "model.context=48", "data.shuffle=false", "train.batch=4", "train.micro_batch=1") {
			args = append(args, "--set", setting)
		}
		jobtest.Run(t, 0, args...)
	}
	check := func(name string, loss, norm float64) {
		for _, tensor := range []string{"mesh.tensor=1", "mesh.tensor=4"} {
			got := jobtest.Run(t, 0, "train", "--json", "--out", jobtest.Out(t), "--data", filepath.Join(dir, "tokens"),
				"--set=model.init="+filepath.Join(dir, name), "--set=model.context=48", "--set=model.dropout=0", "--set=data.shuffle=false",
				"--set=train.batch=4", "--set=train.micro_batch=1", "--set=train.steps=1", "--set", tensor).Last("step")
			if !(math.Abs(got.Loss-loss) < 1e-5 && math.Abs(got.GradNorm/norm-1) < 1e-5) {
				t.Errorf("%s, %s: loss %v and norm %v, want %v and %v", name, tensor, got.Loss, got.GradNorm, loss, norm)
			}
		}
	}
	for name, want := range python() {
		check(name, want.Loss, want.Norm)
	}

	train("scratch", "model.arch=llama", "model.width=32", "model.kv_heads=2", "model.rope_theta=500", "train.steps=30")
	train("tuned", "model.init="+filepath.Join(dir, "llama3"), "train.steps=3")
	for _, name := range []string{"scratch", "tuned"} {
		jobtest.Run(t, 0, "ckpt", "export", filepath.Join(dir, name+".run"), filepath.Join(dir, name))
	}
	for name, want := range python("scratch", "tuned") {
		check(name, want.Loss, want.Norm)
	}
}
