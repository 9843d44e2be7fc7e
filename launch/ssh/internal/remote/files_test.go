package remote

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/waypost/waypost/launch"
)

func TestOnlyWhatIsNoLongerSentIsDropped(t *testing.T) {
	h := &host{}
	h.Mirror = t.TempDir()
	write := func(name, text string) launch.File {
		path := filepath.Join(h.Mirror, name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		info, _ := os.Stat(path)
		return launch.File{Path: "/" + name, Size: info.Size(), ModTime: info.ModTime()}
	}
	kept := write("kept", "1")
	for _, h.Files = range [][]launch.File{{kept, write("deleted", "1"), write("changed", "1")}, {kept}} {
		if err := h.dropStale(); err != nil {
			t.Fatal(err)
		}
		write("changed", "by the job")
		write("made", "by the job")
	}
	left, _ := filepath.Glob(filepath.Join(h.Mirror, "[a-z]*"))
	for i := range left {
		left[i] = filepath.Base(left[i])
	}
	if want := []string{"changed", "kept", "made"}; !slices.Equal(left, want) {
		t.Errorf("left %v, want %v", left, want)
	}
}
