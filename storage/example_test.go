package storage_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/waypost/waypost/storage"
)

func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "store")
	defer os.RemoveAll(dir)
	store, err := storage.Open(ctx, dir) // or "gs://bucket/prefix"
	if err != nil {
		log.Panic(err)
	}
	defer store.Close()

	// The head comes last, so it can describe the body.
	w, err := store.Create(ctx, "notes/first", storage.Layout{Head: 3})
	if err != nil {
		log.Panic(err)
	}
	defer w.Abort()
	n, _ := fmt.Fprint(w, "hello")
	if err := w.Commit(fmt.Appendf(nil, "%2d:", n)); err != nil {
		log.Panic(err)
	}

	data, _ := storage.ReadFile(ctx, store, "notes/first", 1<<20)
	fmt.Printf("%q\n", data)
	fmt.Println(errors.Is(store.Put(ctx, "notes/first", nil), storage.ErrExist))
	// Output:
	// " 5:hello"
	// true
}
