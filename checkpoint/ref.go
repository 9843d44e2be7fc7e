package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/outdir"
	"github.com/waypost/waypost/storage"
)

// place is where a checkpoint lies.
type place struct {
	dir     outdir.Dir
	folder  string // empty if dir is the checkpoint itself
	attempt outdir.Attempt
	passed  []string // the manifests that newer attempts lack
}

func placeOf(dir outdir.Dir, attempt outdir.Attempt) *place {
	return &place{dir: dir, folder: attempt.Folder(), attempt: attempt}
}

func (p *place) url() string { return p.dir.URL(p.folder) }

// resolve finds the checkpoint that ref names. The caller closes its store. A name is taken as it
// stands before an @STEP at its end is considered.
func resolve(ctx context.Context, ref string) (*place, error) {
	if parent, name := storage.Split(ref); name == manifest.Name {
		ref = parent
	}
	at, err := resolveIn(ctx, ref, nil)
	if i := strings.LastIndexByte(ref, '@'); i > 0 && errors.Is(err, ErrNotFound) {
		if step, notStep := strconv.ParseInt(ref[i+1:], 10, 64); notStep == nil {
			return resolveIn(ctx, ref[:i], &step)
		}
	}
	return at, err
}

func resolveIn(ctx context.Context, url string, step *int64) (at *place, err error) {
	store, err := storage.Open(ctx, url)
	if err != nil {
		return nil, err
	}
	dir := outdir.Dir{Store: store}
	defer func() {
		if at == nil || at.dir != dir {
			_ = store.Close() // nothing was written
		}
	}()
	if step != nil {
		return newest(ctx, dir, step)
	}
	committed, err := dir.IsCheckpoint(ctx)
	if err != nil {
		return nil, err
	}
	parent, name := storage.Split(dir.URL(""))
	attempt, inOutput := outdir.Parse(name)
	switch {
	case committed && !inOutput:
		return &place{dir: dir}, nil
	case !inOutput:
		return newest(ctx, dir, nil)
	case !committed:
		if files, err := dir.List(ctx, ""); err != nil || len(files) == 0 {
			return nil, errors.Join(err, fmt.Errorf("%w at %s", ErrNotFound, dir.URL("")))
		}
	}
	out, err := storage.Open(ctx, parent)
	if err != nil {
		return nil, err
	}
	return placeOf(outdir.Dir{Store: out}, attempt), nil
}

// newest returns the last commit in dir, of the given step if there is one.
func newest(ctx context.Context, dir outdir.Dir, step *int64) (*place, error) {
	attempts, err := candidates(ctx, dir, step)
	if err != nil {
		return nil, err
	}
	i, err := dir.Newest(ctx, attempts)
	if err != nil {
		return nil, err
	}
	at := &place{dir: dir}
	for _, attempt := range attempts[i+1:] {
		at.passed = append(at.passed, dir.URL(attempt.Manifest()))
	}
	if i < 0 {
		return nil, notFound(dir, step, at.passed)
	}
	at.attempt, at.folder = attempts[i], attempts[i].Folder()
	return at, nil
}

func candidates(ctx context.Context, dir outdir.Dir, step *int64) ([]outdir.Attempt, error) {
	attempts, err := dir.Attempts(ctx)
	return slices.DeleteFunc(attempts, func(a outdir.Attempt) bool { return step != nil && a.Step != *step }), err
}

func notFound(dir outdir.Dir, step *int64, passed []string) error {
	which, why := "", "it has no "+manifest.Name+" and no folder with one"
	if step != nil {
		which, why = fmt.Sprint(" of step ", *step), "`waypost ckpt ls` lists those that exist"
	}
	if len(passed) > 0 {
		why = passed[len(passed)-1] + " is missing"
	}
	return fmt.Errorf("%w%s in %s: %s", ErrNotFound, which, dir.URL(""), why)
}

// missingManifest turns the absence of a manifest that was asked for by name into damage.
func missingManifest(url string, err error) error {
	if errors.Is(err, storage.ErrNotExist) {
		return manifest.Damaged(url, "it is missing: the save did not finish, or the file was lost")
	}
	return err
}

func lostManifest(dir outdir.Dir, attempt outdir.Attempt) error {
	return manifest.Damaged(dir.URL(attempt.Manifest()), "it is missing, though the save was committed")
}
