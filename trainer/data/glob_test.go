package data

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestPatternsFollowTheShell(t *testing.T) {
	root := filepath.Join(t.TempDir(), "set [v2]")
	for _, name := range []string{"a.txt", "b.txt", ".b.txt", "c[1].txt", "c1.txt", "d.txt/e.txt", "f/g.txt"} {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.Symlink("f", filepath.Join(root, "link")); err != nil {
		t.Fatal(err)
	}
	if err := os.Mkdir(filepath.Join(root, "empty"), 0o700); err != nil {
		t.Fatal(err)
	}
	reader := new(Corpus).Open(t.Context())
	for pattern, want := range map[string]string{
		"*.txt": "a.txt b.txt c1.txt c[1].txt", ".*": ".b.txt", "c[1].txt": "c[1].txt", "c[0-9].txt": "c1.txt",
		"*/*.txt": "d.txt/e.txt f/g.txt link/g.txt", "*/g.txt": "f/g.txt link/g.txt",
		"empty": "is an empty folder", "a.txt,b.txt": "repeat --data",
		"f": "is a folder", "*.bin": "does not exist", "x/*": "does not exist", "[": "does not exist",
	} {
		files, err := reader.expand(filepath.Join(root, pattern))
		var names []string
		for _, f := range files {
			names = append(names, strings.TrimPrefix(f.URL, root+"/"))
		}
		if got := strings.Join(names, " "); got != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %q, %v; want %q", pattern, got, err, want)
		}
	}
}

func TestMoreFilesThanStayOpen(t *testing.T) {
	files := make([][]byte, 2*maxOpen)
	for i := range files {
		files[i] = []byte{byte(i), byte(i >> 8), 7}
	}
	corpus, err := Scan(t.Context(), jobOn(t, "text", files...))
	if err != nil {
		t.Fatal(err)
	}
	reader, stream, sample := corpus.Open(t.Context()), bytes.Join(files, nil), make([]int32, 5)
	defer reader.Close()
	for position := range corpus.Samples {
		if err := reader.Sample(sample, nil, position); err != nil || !bytes.Equal(encode("text", sample), stream[4*position:][:5]) {
			t.Fatalf("sample %d is %v, %v", position, sample, err)
		}
	}
	if len(reader.files) > maxOpen {
		t.Errorf("%d files are open", len(reader.files))
	}
}
