package storage_test

import (
	"context"
	"math/rand/v2"
	"slices"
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
