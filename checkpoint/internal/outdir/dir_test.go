package outdir

import (
	"math"
	"testing"
)

func TestParseTakesOnlyWhatFolderWrites(t *testing.T) {
	for _, want := range []Attempt{{}, {100, 1, 2}, {math.MaxInt64, 12345, 1234567}} {
		if got, ok := Parse(want.Folder()); !ok || got != want {
			t.Errorf("%s is read as %v, %v", want.Folder(), got, ok)
		}
	}
	for _, name := range []string{
		"", "step-1-e1-s1", "step-000000001-e0001-s000001", "step-+0000001-e0001-s000001", "step-00000001-e0001",
		"step-00000001-e0001-s000001.bak", "00000001-e0001-s000001", "step-9223372036854775808-e0001-s000001",
	} {
		if got, ok := Parse(name); ok {
			t.Errorf("%q is read as %v", name, got)
		}
	}
}
