package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/waypost/waypost/checkpoint/internal/outdir"
	"github.com/waypost/waypost/checkpoint/internal/plan"
)

// SaveOptions describe one save. Host 0's reason, metrics and metadata are the ones recorded.
type SaveOptions struct {
	// Reason says why the save was made. Default: ReasonDemand.
	Reason string
	// Metrics, such as the loss, show in listings and rank checkpoints for Keep.Best.
	Metrics map[string]float64
	// Metadata is text about the job, which can be read without the state.
	Metadata map[string]string
	// Progress is called, concurrently, with the number of further bytes that this host has stored.
	Progress func(bytes int64)
}

// Saved describes a committed checkpoint.
type Saved struct {
	Info
	// Cloned is how many of its bytes were unchanged, and cloned instead of written.
	Cloned int64 `json:"cloned"`
	// Deleted lists, on host 0, the checkpoints that retention deleted after the commit.
	Deleted []Info `json:"deleted,omitempty"`
}

// Pending is a save in flight. It is safe for concurrent use.
type Pending struct {
	cancel         context.CancelFunc
	released, done chan struct{}
	saved          Saved
	err            error
	reported       atomic.Bool
}

// Released is closed once the save no longer reads the state's memory.
func (p *Pending) Released() <-chan struct{} { return p.released }

// Done is closed once the save has ended, and so have all that began before it.
func (p *Pending) Done() <-chan struct{} { return p.done }

// Cancel stops this host's writing, so that the save fails on all hosts with context.Canceled.
// A save that this host has already written may still commit. Neither outcome needs to be awaited.
func (p *Pending) Cancel() {
	p.reported.Store(true)
	p.cancel()
}

// Wait returns the save's outcome. If ctx ends first, the save goes on.
func (p *Pending) Wait(ctx context.Context) (Saved, error) {
	select {
	case <-p.done:
		p.reported.Store(true)
		return p.saved, p.err
	case <-ctx.Done():
		return Saved{}, fmt.Errorf("wait for a save: %w", context.Cause(ctx))
	}
}

// Save stores state and returns once it is committed. After an error the earlier checkpoints are
// as they were, and this one is either whole or absent.
//
// Like SaveAsync it first waits for saves in flight. If one of them failed unnoticed, that error is
// returned and nothing is saved; the next call starts afresh.
func (m *Manager) Save(ctx context.Context, step int64, state any, options SaveOptions) (Saved, error) {
	p, err := m.start(ctx, step, state, options, m.Wait(ctx), false)
	if err != nil {
		return Saved{}, err
	}
	p.reported.Store(true) // by this call, even if ctx ends first
	defer func() { <-p.released }()
	return p.Wait(ctx)
}

// SaveAsync copies state and saves the copy in the background, so the caller may change the state
// at once. There is one buffer, the size of what this host writes, so a call first waits for the
// save before it. A failure is reported by the Pending, or else by the next Save, SaveAsync, Wait
// or Close. ctx does not govern the background work.
func (m *Manager) SaveAsync(ctx context.Context, step int64, state any, options SaveOptions) (*Pending, error) {
	return m.start(context.WithoutCancel(ctx), step, state, options, m.Wait(ctx), true)
}

// Begin saves state in the background straight from the caller's memory, which must not change
// until the save has Released it. It waits for nothing: saves write side by side and commit in
// order. The end of ctx cancels the save.
func (m *Manager) Begin(ctx context.Context, step int64, state any, options SaveOptions) (*Pending, error) {
	return m.start(ctx, step, state, options, nil, false)
}

// Prepare touches the memory that SaveAsync needs for a state like this one, so that the first
// save stalls no longer than the others. Without it, that one stalls about as long as a Save at most.
func (m *Manager) Prepare(ctx context.Context, state any) error {
	if err := m.settle(ctx); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	g, err := m.current()
	if err != nil {
		return err
	}
	p, err := m.plan(g, state)
	if err != nil {
		return err
	}
	return m.staging.Fill(ctx, p.Files)
}

// Wait waits for all saves in flight, and returns the errors that have not been reported yet.
func (m *Manager) Wait(ctx context.Context) error {
	if err := m.settle(ctx); err != nil {
		return err
	}
	var errs []error
	for _, p := range m.unsettled() {
		if !p.reported.Swap(true) {
			errs = append(errs, p.err)
		}
	}
	return errors.Join(errs...)
}

// settle waits for all saves in flight.
func (m *Manager) settle(ctx context.Context) error {
	for _, p := range m.unsettled() {
		select {
		case <-p.done:
		case <-ctx.Done():
			return fmt.Errorf("wait for an earlier save to %s: %w", m.URL(), context.Cause(ctx))
		}
	}
	return nil
}

// unsettled returns the saves that are in flight or have an error to report.
func (m *Manager) unsettled() []*Pending {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.pending = slices.DeleteFunc(m.pending, func(p *Pending) bool {
		select {
		case <-p.done:
			return p.err == nil || p.reported.Load()
		default:
			return false
		}
	})
	return slices.Clone(m.pending)
}

// start launches a save. A host that cannot save still takes part, to tell the others why.
func (m *Manager) start(ctx context.Context, step int64, state any, options SaveOptions, problem error, snapshot bool) (*Pending, error) {
	m.unsettled()
	m.mu.Lock()
	defer m.mu.Unlock()
	g, err := m.current()
	if err != nil {
		return nil, err
	}
	options.Reason = cmp.Or(options.Reason, ReasonDemand)
	options.Metrics, options.Metadata = maps.Clone(options.Metrics), maps.Clone(options.Metadata)
	if options.Progress == nil {
		options.Progress = func(int64) {}
	}
	g.saves++
	s := &save{
		Manager: m, generation: g, SaveOptions: options, Pending: &Pending{released: make(chan struct{}), done: make(chan struct{})},
		attempt: outdir.Attempt{Step: step, Epoch: g.Epoch.Number, Sequence: g.saves},
		turn:    g.decided, before: g.done, decided: make(chan struct{}),
	}
	g.decided, g.done, m.pending = s.decided, s.Pending.done, append(m.pending, s.Pending)
	ctx, s.cancel = context.WithCancel(ctx)
	if problem == nil {
		problem = s.describe(s.prepare(ctx, state, snapshot))
	}
	s.reported.Store(problem != nil)
	go s.run(ctx, problem)
	if problem != nil {
		return nil, problem
	} else if s.finishCopy != nil {
		s.finishCopy()
	}
	return s.Pending, nil
}

func (m *Manager) plan(g *generation, state any) (*plan.Plan, error) {
	states, err := statesOf(state, g.host(), g.mesh.Size())
	if err != nil {
		return nil, err
	}
	return plan.New(states, plan.Options{Mesh: g.mesh, Compress: m.options.Compress, Still: m.history.still()})
}

// statesOf returns the trees in a state, by rank.
func statesOf(state any, rank, size int) (Ranks, error) {
	states, several := state.(Ranks)
	if !several {
		states = Ranks{rank: state}
	}
	for rank := range states {
		if rank < 0 || rank >= size {
			return nil, fmt.Errorf("there is no rank %d in a mesh of %d", rank, size)
		}
	}
	return states, nil
}
