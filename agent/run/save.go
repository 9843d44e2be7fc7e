package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/waypost/waypost/agent/internal/serve"
	"github.com/waypost/waypost/agent/run/internal/protocol"
	"github.com/waypost/waypost/checkpoint"
)

// A save is a checkpoint on its way.
type save struct {
	serve.Flight
	*call
	last bool // the workers stop after it
}

// save starts to save the snapshots that all workers have handed over.
func (r *run) save(c *call, m *manager) {
	head := c.requests[0]
	s := &save{Flight: serve.Flight{Step: *head.Step, Start: time.Now()}, call: c}
	s.last = slices.Contains([]string{checkpoint.ReasonPreemption, serve.ReasonCancel}, head.Reason)
	if s.last {
		r.hurry = nil
	}
	staging := make([][]byte, len(r.workers))
	for i, w := range r.workers {
		if segment := w.staging[m.id]; segment != nil {
			staging[i] = segment.Bytes()
		}
		s.Stall = max(s.Stall, seconds(c.requests[i].Stall))
	}
	lent := 0
	if c.problem == nil {
		lent = 1
	}
	m.lent, m.needed = m.lent+lent, false
	r.tasks.agreeing++
	r.scheduleSave(m)
	r.task(func() func() {
		snapshots := s.build(r.door.first, staging)
		err := r.agree(c)
		r.Post(func() error { r.tasks.agreeing--; return nil })
		ctx, cancel := context.WithTimeoutCause(r.generation.Context(), c.timeout,
			fmt.Errorf("it took longer than the manager's timeout of %v: %w", c.timeout, context.DeadlineExceeded))
		if err == nil {
			err = r.beginSave(ctx, s, m, snapshots)
		}
		return func() {
			if err != nil {
				cancel()
				m.lent -= lent
				r.saveEnded(s, checkpoint.Saved{}, err)
				return
			}
			m.saves = append(m.saves, s)
			r.tasks.running++
			r.Follow(&m.line, &s.Flight, &r.times, func() {
				m.lent--
				r.tell(c, protocol.Reply{Type: protocol.Released})
			}, func(saved checkpoint.Saved, err error) error {
				cancel()
				r.tasks.running--
				m.saves = slices.DeleteFunc(m.saves, func(other *save) bool { return other == s })
				r.saveEnded(s, saved, err)
				return nil
			})
		}
	})
}

// build returns the ranks' snapshots, or notes why it cannot.
func (s *save) build(first int, staging [][]byte) (snapshots []protocol.Snapshot) {
	for i := 0; i < len(staging) && s.problem == nil; i++ {
		snapshot, err := s.requests[i].State.Build(staging[i])
		if err != nil {
			s.problem = fmt.Errorf("rank %d's state: %w", first+i, err)
		}
		if i == 0 {
			s.buffers = digest(snapshot.Buffers)
		} else {
			s.buffers.merge(digest(snapshot.Buffers))
		}
		snapshots, s.Size = append(snapshots, snapshot), s.Size+int64(snapshot.Size)
	}
	return snapshots
}

func (r *run) beginSave(ctx context.Context, s *save, m *manager, snapshots []protocol.Snapshot) (err error) {
	head := s.requests[0]
	mesh := head.State.Mesh
	if len(mesh) == 0 {
		mesh = r.flatMesh()
	}
	if !slices.Equal(mesh, m.mesh) {
		if mesh.Validate() != nil || mesh.Size() != r.door.world {
			return fmt.Errorf("the mesh %v does not arrange the job's %d ranks", mesh, r.door.world)
		}
		if m.mesh, err = nil, m.Join(ctx, r.group(s.call), mesh); err != nil {
			return err
		}
		m.mesh = mesh
	}
	options := checkpoint.SaveOptions{Reason: head.Reason, Metadata: head.Metadata, Metrics: map[string]float64{}, Progress: s.Progress}
	for name, value := range head.Metrics {
		options.Metrics[name] = float64(value)
	}
	states := checkpoint.Ranks{}
	for i, snapshot := range snapshots {
		states[r.door.first+i] = s.buffers.separate(snapshot.Tree, snapshot.Buffers, r.door.first+i)
	}
	s.Pending, err = m.Begin(ctx, s.Step, states, options)
	return err
}

func (r *run) saveEnded(s *save, saved checkpoint.Saved, err error) {
	switch {
	case err == nil:
		r.saved, r.lostSave = s.Step, nil
		r.Committed(&s.Flight, &r.times, saved)
	case r.generation.Context().Err() != nil:
		err = fmt.Errorf("save step %d: %w", s.Step, context.Cause(r.generation.Context()))
	case errors.Is(err, context.Canceled):
		r.GaveWay(&s.Flight)
		err = nil
	case s.last:
		r.lostSave = cmp.Or(r.lostSave, err)
	case s.Pending != nil || !r.any((*worker).connected):
		r.host.Warnf("%v", err) // a client says so only at its next call, if there is one
	}
	r.finish(s.call, protocol.Reply{Step: s.Step, URL: saved.URL}, err)
}

// clearTheWay gives up the periodic saves that hold up a newer snapshot. One that nothing waits for
// goes on: it may be the script's last.
func (r *run) clearTheWay(deadline time.Time) {
	for _, m := range r.managers {
		for _, s := range m.saves {
			if m.needed && !s.last {
				r.GiveWay(&s.Flight, &r.times, deadline)
			}
		}
	}
}
