package storagetest_test

import (
	"context"
	"fmt"
	"os"

	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/storage/storagetest"
)

// The power fails just before Put syncs the file's folder.
func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "disk")
	defer os.RemoveAll(dir)
	disk := storagetest.NewDisk(dir)

	store := disk.Open()
	_ = store.Put(ctx, "first", []byte("safe"))
	store.Inject(storagetest.FailIf(func(op storagetest.Op) bool {
		return op.Kind == storagetest.SyncDir
	}, storagetest.ErrKilled))
	_ = store.Put(ctx, "second", []byte("visible, but not durable"))

	show := func(store storage.Store) {
		files, _ := store.Walk(ctx, "")
		fmt.Println(len(files), "files")
	}
	show(disk.Open())
	_ = disk.Crash()
	show(disk.Open())
	// Output:
	// 2 files
	// 1 files
}
