package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/waypost/waypost/checkpoint/internal/bind"
	"github.com/waypost/waypost/checkpoint/internal/outdir"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/storage"
)

// RestoreOptions describe a restore.
type RestoreOptions struct {
	Match
	// Step, if set, asks for that step instead of the latest. No other step is tried.
	Step *int64
	// Finite passes over checkpoints that hold a NaN or an infinity.
	Finite bool
	// Accept sees each checkpoint before its tensors are read. Its error ends the restore.
	Accept func(*Reader) error
	// Progress is called, concurrently, with the number of further bytes that this host has read.
	Progress func(bytes int64)
}

// Restored is the outcome of a restore.
type Restored struct {
	// Found is false if the output has no checkpoint; then the step is 0 and the template untouched.
	Found bool
	Info
	Metadata map[string]string
	// State is the saved tree, holding the template's tensors; a Ranks if the template was.
	State any
	// Skipped says why each newer checkpoint was passed over.
	Skipped []error
}

// errNotFinite passes over a checkpoint without calling it damaged.
var errNotFinite = errors.New("it holds values that are not finite")

// Restore fills template, as [Reader.Load] does, from the latest checkpoint. If any host finds that
// damaged, all say so and go on to the one before. If checkpoints exist and none can be restored,
// that is an error: a job never starts from scratch beside them.
func (m *Manager) Restore(ctx context.Context, template any, options RestoreOptions) (Restored, error) {
	if err := m.settle(ctx); err != nil {
		return Restored{}, err
	}
	m.mu.Lock()
	g, err := m.current()
	if err != nil {
		m.mu.Unlock()
		return Restored{}, err
	}
	g.restores++
	r := &restore{Manager: m, RestoreOptions: options, g: g, x: g.exchange("restore", g.restores)}
	r.rules.Overwritten = map[*tensor.Tensor]bool{}
	m.mu.Unlock()
	if err := r.run(ctx, template); err != nil {
		return Restored{Skipped: r.result.Skipped}, fmt.Errorf("restore from %s: %w", m.URL(), err)
	}
	if r.result.Found {
		m.Continue()
	}
	return r.result, nil
}

type restore struct {
	*Manager
	RestoreOptions
	g      *generation
	x      *exchange
	rules  bind.Options
	result Restored

	// On host 0.
	remaining []outdir.Attempt
	passed    []string
}

func (r *restore) run(ctx context.Context, template any) (problem error) {
	if r.g.host() == 0 {
		r.remaining, problem = candidates(ctx, r.dir, r.Step)
	}
	for {
		attempt, err := agree(ctx, r.x, false, problem, func([]bool) (*outdir.Attempt, error) { return r.next(ctx) })
		switch {
		case err != nil:
			return err
		case attempt == nil && r.result.Skipped != nil:
			return fmt.Errorf("no checkpoint can be restored: %w", errors.Join(r.result.Skipped...))
		case attempt == nil && r.Step != nil:
			return notFound(r.dir, r.Step, r.passed)
		case attempt == nil:
			return nil
		}
		switch err := r.try(ctx, *attempt, template); {
		case errors.Is(err, ErrDamaged) && r.g.host() == 0:
			r.sweeper.markDamaged(ctx, *attempt, err)
			fallthrough
		case errors.Is(err, ErrDamaged), errors.Is(err, errNotFinite):
			r.result.Skipped = append(r.result.Skipped, fmt.Errorf("step %d: %w", attempt.Step, err))
		default:
			return err
		}
	}
}

// next returns the newest checkpoint not yet tried, or nil.
func (r *restore) next(ctx context.Context) (*outdir.Attempt, error) {
	i, err := r.dir.Newest(ctx, r.remaining)
	if err != nil {
		return nil, err
	}
	for _, attempt := range slices.Backward(r.remaining[i+1:]) {
		r.passed = append(r.passed, r.dir.URL(attempt.Manifest()))
		r.options.Logger.Warn("passing over a save that did not finish", "step", attempt.Step, "missing", r.dir.URL(attempt.Manifest()))
	}
	if i < 0 {
		return nil, nil
	}
	attempt := r.remaining[i]
	r.remaining = r.remaining[:i]
	return &attempt, nil
}

// try restores one checkpoint on all hosts or on none.
func (r *restore) try(ctx context.Context, attempt outdir.Attempt, template any) error {
	var finish func() (any, error)
	reader, err := placeOf(r.dir, attempt).open(ctx)
	if err == nil {
		defer reader.Close()
		finish, err = r.read(ctx, reader, template)
	} else {
		err = missingManifest(r.dir.URL(attempt.Manifest()), err)
	}
	if err := vote(ctx, r.x, err); err != nil {
		return err
	}
	r.result.State, err = finish()
	if err := vote(ctx, r.x, err); err != nil {
		return err
	}
	r.result.Found, r.result.Info, r.result.Metadata = true, reader.Info(), reader.Metadata()
	if !r.result.Finite && r.g.host() == 0 {
		r.options.Logger.Warn("the restored checkpoint holds values that are not finite", "url", r.result.URL)
	}
	return nil
}

func (r *restore) read(ctx context.Context, reader *Reader, template any) (finish func() (any, error), err error) {
	if r.Finite && !reader.info.Finite {
		return nil, errNotFinite
	}
	if r.Accept != nil {
		if err := r.Accept(reader); err != nil {
			return nil, err
		}
	}
	return reader.fill(ctx, template, LoadOptions{r.Match, r.g.mesh, r.g.host(), r.Progress}, r.rules)
}

// Latest opens, on this host alone, the newest checkpoint whose manifest is sound. It fails with
// ErrNotFound if the output has no checkpoint at all.
func (m *Manager) Latest(ctx context.Context) (*Reader, error) {
	attempts, err := m.dir.Attempts(ctx)
	if err != nil {
		return nil, err
	}
	var damage []error
	for _, attempt := range slices.Backward(attempts) {
		reader, err := placeOf(m.dir, attempt).open(ctx)
		if errors.Is(err, ErrDamaged) {
			damage = append(damage, err)
		} else if !errors.Is(err, storage.ErrNotExist) {
			return reader, err
		}
	}
	return nil, cmp.Or(errors.Join(damage...), notFound(m.dir, nil, nil))
}
