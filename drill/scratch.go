package drill

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/checkpoint/inspect"
	"github.com/waypost/waypost/storage"
)

const (
	cleanUpTime     = 2 * time.Minute
	parallelDeletes = 16
	copyChunk       = 32 << 20
	namesShown      = 3
)

// withStore calls use with the store at url.
func withStore(ctx context.Context, url string, use func(storage.Store) error) error {
	store, err := storage.Open(ctx, url)
	if err != nil {
		return err
	}
	return errors.Join(use(store), store.Close())
}

func absolute(ctx context.Context, url string) (string, error) {
	err := withStore(ctx, url, func(store storage.Store) error {
		url = store.URL("")
		return nil
	})
	return url, err
}

// discard deletes a part of the scratch folder, even after an interrupt, unless it is to be kept.
func (d *drill) discard(ctx context.Context, url string) error {
	if d.Keep {
		return nil
	} else if storage.IsLocal(url) {
		return os.RemoveAll(url)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTime)
	defer cancel()
	return withStore(ctx, url, func(store storage.Store) error {
		files, err := store.Walk(ctx, "")
		var deletes errgroup.Group
		deletes.SetLimit(parallelDeletes)
		for _, file := range files {
			deletes.Go(func() error { return store.Delete(ctx, file.Name) })
		}
		if err = errors.Join(err, deletes.Wait()); err != nil {
			return fmt.Errorf("clean up %s: %w", url, err)
		}
		return nil
	})
}

// compare says how two checkpoints differ, or returns "".
func compare(ctx context.Context, want, got string) (string, error) {
	source, err := convert.Open(ctx, want)
	if err != nil {
		return "", err
	}
	defer source.Close()
	return compareWith(ctx, source, got)
}

func compareWith(ctx context.Context, want *convert.Source, ref string) (string, error) {
	got, err := convert.Open(ctx, ref)
	if err != nil {
		return "", err
	}
	defer got.Close()
	if got.Info().URL == want.Info().URL {
		return "", fmt.Errorf("%s has nothing to be compared with", want.Info().URL)
	}
	report, err := inspect.Diff(ctx, want, got, inspect.DiffOptions{})
	if err != nil || report.Equal {
		return "", err
	}
	var names []string
	for _, difference := range report.Differences[:min(namesShown, len(report.Differences))] {
		names = append(names, difference.Name)
	}
	if len(report.Differences) > namesShown {
		names = append(names, "...")
	}
	return fmt.Sprintf("%d of %d values (%s)", len(report.Differences), report.Compared, strings.Join(names, ", ")), nil
}

// verify checks every byte of a checkpoint.
func verify(ctx context.Context, ref string) error {
	reader, err := checkpoint.Open(ctx, ref)
	if err != nil {
		return err
	}
	defer reader.Close()
	return reader.Verify(ctx, nil)
}

// flipBit changes the last bit of one of a checkpoint's data files, which pick chooses.
func flipBit(ctx context.Context, url string, pick int) error {
	reader, err := checkpoint.Open(ctx, url)
	if err != nil {
		return err
	}
	files := reader.Files()
	reader.Close()
	if len(files) == 0 {
		return fmt.Errorf("%s holds no tensor to damage", url)
	}
	name := files[pick%len(files)].Name
	// A stored file cannot be changed, so it goes away and comes back.
	return withStore(ctx, url, func(store storage.Store) error {
		if err := move(ctx, store, name, "moved", 1); err != nil {
			return err
		}
		return move(ctx, store, "moved", name, 0)
	})
}

// move renames a file, and flips the bits of its last byte that are set in mask.
func move(ctx context.Context, store storage.Store, from, to string, mask byte) error {
	reader, err := store.Open(ctx, from)
	if err != nil {
		return err
	}
	defer reader.Close()
	size, last := reader.Size(), []byte{0}
	if n, err := reader.ReadAt(last, size-1); n == 0 {
		return err
	}
	last[0] ^= mask
	writer, err := store.Create(ctx, to, storage.Layout{Size: size})
	if err != nil {
		return err
	}
	defer writer.Abort()
	if _, err := io.CopyBuffer(writer, io.NewSectionReader(reader, 0, size-1), make([]byte, min(size, copyChunk))); err != nil {
		return err
	}
	if _, err := writer.Write(last); err != nil {
		return err
	}
	if err := writer.Commit(nil); err != nil {
		return err
	}
	return store.Delete(ctx, from)
}
