package outdir

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"

	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/parallel"
	"github.com/waypost/waypost/checkpoint/internal/plan"
	"github.com/waypost/waypost/storage"
)

const (
	// Batch is how many attempts are deleted side by side. A pin of one of them waits for all.
	Batch = 64
	// deleters is how many files of one attempt go at once.
	deleters = 16
)

// Retire removes a batch of checkpoints if allowed agrees. It spares those that are Pinned or
// Reading, and returns that kind for each of them, Deleting for each that it removed, and else "".
// It sets its own marks before it looks for those, and their owners do the reverse, so that at
// least one side sees the other.
func (d Dir) Retire(ctx context.Context, batch []Attempt, allowed func() error) (fates []Kind, err error) {
	fates = make([]Kind, len(batch))
	// One failure must not stop the others halfway.
	each := func(ctx context.Context, do func(i int) error) error {
		errs := make([]error, len(batch))
		err := parallel.Each(ctx, Batch, len(batch), func(_ context.Context, i int) error { errs[i] = do(i); return nil })
		return errors.Join(append(errs, err)...)
	}
	_ = each(ctx, func(i int) error { return d.Mark(ctx, batch[i], Deleting) }) // a full disk must not stop what frees it
	defer func() {
		ctx := context.WithoutCancel(ctx)
		err = errors.Join(err, each(ctx, func(i int) error { return d.Unmark(ctx, batch[i], Deleting) }))
	}()
	all, err := d.Marks(ctx)
	if err != nil {
		return fates, err
	}
	if err := allowed(); err != nil {
		return fates, err
	}
	kinds := Live(all)
	return fates, each(ctx, func(i int) error {
		for _, held := range []Kind{Pinned, Reading} {
			if slices.Contains(kinds[batch[i]], held) {
				fates[i] = held
				return nil
			}
		}
		_, err := d.Remove(ctx, batch[i])
		if err == nil {
			fates[i] = Deleting
		}
		return err
	})
}

// Remove deletes an attempt: its trace, then its manifest, then its data. It leaves any file that a
// save did not write. Of a link to a folder it deletes the link. It reports whether there was
// anything to delete.
func (d Dir) Remove(ctx context.Context, a Attempt) (removed bool, err error) {
	if url := d.URL(a.Folder()); storage.IsLocal(url) {
		if _, err := os.Readlink(url); err == nil {
			return true, d.Delete(ctx, a.Folder())
		}
	}
	// The second pass takes what a writer may have put there during the first.
	for range 2 {
		files, err := d.List(ctx, a.Folder())
		if err == nil && len(files) == 0 && !removed {
			err = d.Delete(ctx, a.Folder())
		}
		stages := deletionOrder(a, files)
		if err != nil || stages == nil {
			return removed, err
		}
		for _, names := range stages {
			if err := parallel.Each(ctx, deleters, len(names), func(ctx context.Context, i int) error { return d.Delete(ctx, names[i]) }); err != nil {
				return true, err
			}
		}
		removed = true
	}
	return true, nil
}

// deletionOrder returns a save's files among those of its folder, in stages, or nil if there are none.
func deletionOrder(a Attempt, files []storage.Info) [][]string {
	var trace, data []string
	committed := false
	for _, file := range files {
		switch name := path.Base(file.Name); {
		case file.Dir:
		case name == traceName:
			trace = []string{file.Name}
		case name == manifest.Name:
			committed = true
		case plan.IsFileName(name) || storage.IsScratch(name):
			data = append(data, file.Name)
		}
	}
	if !committed && trace == nil && data == nil {
		return nil
	}
	return [][]string{trace, {a.Manifest()}, data}
}
