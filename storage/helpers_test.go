package storage_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/waypost/waypost/storage"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pattern returns n aligned random bytes, the same on every call.
func pattern(n int) []byte {
	data := storage.AlignedBuffer(n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

// stream writes data as a head and a body in chunks.
func stream(ctx context.Context, store storage.Store, name string, data []byte, head, chunk int) error {
	w, err := store.Create(ctx, name, storage.Layout{Head: head, Size: int64(len(data))})
	if err != nil {
		return err
	}
	defer w.Abort()
	for part := range slices.Chunk(data[head:], chunk) {
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	return w.Commit(data[:head])
}

func open(t testing.TB, url string) storage.Store {
	t.Helper()
	store, err := storage.Open(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	return store
}

func wantFile(t *testing.T, store storage.Store, name string, want []byte) {
	t.Helper()
	got, err := storage.ReadFile(t.Context(), store, name, 1<<30)
	if err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%s: got %d other bytes (%v), want %d", name, len(got), err, len(want))
	}
}

func wantError(t *testing.T, err, cause error, url string) {
	t.Helper()
	if e, ok := errors.AsType[*fs.PathError](err); !ok || e.Path != url || !errors.Is(err, cause) {
		t.Fatalf("got %v, want %q at %s", err, cause, url)
	}
}

// wantNames compares a listing with names joined by spaces. Folders end in a slash.
func wantNames(t *testing.T, list func(context.Context, string) ([]storage.Info, error), dir, want string) {
	t.Helper()
	infos, err := list(t.Context(), dir)
	must(t, err)
	var names []string
	for _, info := range infos {
		if info.Dir {
			info.Name += "/"
		}
		names = append(names, info.Name)
	}
	if got := strings.Join(names, " "); got != want {
		t.Fatalf("%q holds %q, want %q", dir, got, want)
	}
}
