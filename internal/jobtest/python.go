package jobtest

import (
	"os"
	"testing"
)

// Python returns the interpreter for the tests under the tag torch.
func Python(t testing.TB) string {
	t.Helper()
	python := os.Getenv("WAYPOST_PYTHON")
	if python == "" {
		t.Fatal("WAYPOST_PYTHON must name an interpreter that has PyTorch and transformers")
	}
	return python
}
