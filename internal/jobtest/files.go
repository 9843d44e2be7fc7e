package jobtest

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Awkward are arguments that a shell, sbatch, YAML or the kubelet would like to change.
var Awkward = []string{
	"two words", "", " lead", `it's`, `"quoted"`, `$HOME`, `$(HOME)`, `$$`, `${X}`, "`id`", `back\slash`, "new\nline", "cr\r\nlf",
	"*", "~", "a;b|c&d", "#hash", "!bang", "--flag=a b", "yes", "010", "key: value", "%j", "ünï\tcode",
}

// RecordArgs returns a command that writes its Awkward arguments to file, for WantArgs.
func RecordArgs(file string) []string {
	return append([]string{"sh", "-c", `printf '%s\0' "$@" >"$0.$RANK" && mv "$0.$RANK" "$0"`, file}, Awkward...)
}

// WantArgs requires that the arguments of RecordArgs arrived unchanged.
func WantArgs(t testing.TB, file string) {
	t.Helper()
	got, err := os.ReadFile(file)
	if want := strings.Join(Awkward, "\x00") + "\x00"; string(got) != want {
		t.Errorf("the arguments arrived as\n%q (%v), want\n%q", got, err, want)
	}
}

// Write writes a file that all may read and run, with its folders, and returns its path.
func Write(t testing.TB, path, content string) string {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755)); err != nil {
		t.Fatal(err)
	}
	return path
}
