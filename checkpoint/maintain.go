package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/waypost/waypost/checkpoint/internal/outdir"
	"github.com/waypost/waypost/storage"
)

// Pin protects the checkpoint that ref names from retention and Remove. Its job may be running.
func Pin(ctx context.Context, ref string) (Info, error) {
	return maintain(ctx, ref, func(dir outdir.Dir, e *entry) error {
		if err := dir.Mark(ctx, e.attempt, outdir.Pinned); err != nil {
			return err
		}
		if err := awaitRetention(ctx, dir, e.attempt); err != nil {
			return err
		}
		present, err := dir.Has(ctx, e.attempt.Manifest())
		if err == nil && !present && !e.Pinned {
			return errors.Join(ErrRemoved, dir.Unmark(ctx, e.attempt, outdir.Pinned))
		}
		e.Pinned = true
		return err
	})
}

// awaitRetention waits for the end of a deletion that may have begun before the pin was set.
func awaitRetention(ctx context.Context, dir outdir.Dir, attempt outdir.Attempt) error {
	const patience = 10 * time.Second
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if kinds, err := dir.Kinds(ctx, attempt); err != nil || !slices.Contains(kinds, outdir.Deleting) {
			return err
		} else if time.Since(start) > patience {
			return fmt.Errorf("a process that began to delete it has not finished in %v; if that process is dead, the pin holds", patience)
		}
	}
}

// Unpin undoes Pin.
func Unpin(ctx context.Context, ref string) (Info, error) {
	return maintain(ctx, ref, func(dir outdir.Dir, e *entry) error {
		e.Pinned = false
		return dir.Unmark(ctx, e.attempt, outdir.Pinned)
	})
}

// Remove deletes the checkpoint that ref names, damaged or not, unless it is pinned or being read.
// Files that a save did not write stay.
func Remove(ctx context.Context, ref string) (Info, error) {
	return maintain(ctx, ref, func(dir outdir.Dir, e *entry) error {
		switch fates, err := dir.Retire(ctx, []outdir.Attempt{e.attempt}, func() error { return nil }); {
		case err != nil:
			return err
		case fates[0] == outdir.Pinned:
			return fmt.Errorf("%w: it is pinned; unpin it first", ErrProtected)
		case fates[0] == outdir.Reading:
			return fmt.Errorf("%w: it is being read; a dead reader's mark expires within %v", ErrProtected, outdir.ReadLease)
		}
		return dir.Unmark(ctx, e.attempt, outdir.Damaged)
	})
}

func maintain(ctx context.Context, ref string, change func(outdir.Dir, *entry) error) (Info, error) {
	at, err := resolve(ctx, ref)
	if err != nil {
		return Info{}, err
	}
	defer at.dir.Close()
	if at.folder == "" {
		return Info{}, fmt.Errorf("%s is a lone checkpoint's folder, not one in a job's output", ref)
	}
	e, err := readEntry(ctx, at.dir, at.folder, at.attempt)
	if err != nil {
		return Info{}, err
	}
	marks, err := at.dir.Kinds(ctx, at.attempt)
	if err != nil {
		return Info{}, err
	}
	if e.URL == "" && !slices.Contains(marks, outdir.Pinned) {
		return Info{}, fmt.Errorf("%w at %s: it has no manifest; gc collects such folders", ErrNotFound, at.url())
	} else if e.URL == "" {
		e = lostEntry(at.dir, at.attempt)
	}
	e.apply(marks)
	if err := change(at.dir, &e); err != nil {
		return e.Info, fmt.Errorf("%s: %w", e.URL, err)
	}
	return e.Info, nil
}

// GC deletes from out the leftovers of saves that never committed, and the checkpoints that keep
// does not keep. It fails with ErrBusy while a job writes there.
//
// A dry run changes nothing, and works beside a job. Its leftovers then include any save under way.
func GC(ctx context.Context, out string, keep Keep, dryRun bool) (_ Swept, err error) {
	if err := keep.Validate(); err != nil {
		return Swept{}, err
	}
	store, err := storage.Open(ctx, out)
	if err != nil {
		return Swept{}, err
	}
	defer store.Close()
	dir := outdir.Dir{Store: store}
	attempts, err := dir.Attempts(ctx)
	if err != nil {
		return Swept{}, err
	} else if len(attempts) == 0 {
		return Swept{}, fmt.Errorf("%w in %s", ErrNotFound, dir.URL(""))
	}
	s := newSweeper(dir, keep, slog.Default())
	if s.dryRun = dryRun; dryRun {
		return s.sweep(ctx, nil, nil)
	}
	lock, err := dir.Lock(ctx, fmt.Sprintf("garbage collection in process %d", os.Getpid()))
	if err != nil {
		return Swept{}, err
	}
	defer func() { err = errors.Join(err, lock.Release()) }()
	return s.sweep(ctx, nil, lock.Err)
}
