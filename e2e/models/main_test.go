// Package models_test runs `waypost train` and `waypost plan` with what a job can ask of its model
// and its data.
package models_test

import (
	"path/filepath"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

func TestMain(m *testing.M) { jobtest.Main(m) }

// These change the tiny job's model to ones that split four ways.
var (
	gpt2  = []string{"model.width=24", "model.heads=4"}
	llama = []string{"model.width=24", "model.heads=4", "model.arch=llama", "model.kv_heads=2", "model.tie_head=false"}

	architectures = map[string][]string{"gpt2": gpt2, "llama": llama}
)

func tiny(out string, base []string, changes ...string) []string {
	return jobtest.Tiny(out, append(base[:len(base):len(base)], changes...)...)
}

func write(t *testing.T, name, content string) string {
	t.Helper()
	return jobtest.Write(t, filepath.Join(t.TempDir(), name), content)
}
