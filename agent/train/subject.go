package train

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/waypost/waypost/agent/train/internal/protocol"
	"github.com/waypost/waypost/internal/trace"
)

// A subject shows one generation's workers to the monitor, from any goroutine.
type subject struct {
	pool  *pool
	seats []seat // copies, as they were when the generation began
	pace  atomic.Pointer[[]int64]
}

// A switchboard hands a pool's Traced messages to those who await them.
type switchboard struct {
	last    atomic.Uint64
	waiting sync.Map // from an ID to a channel with room for one
}

func (b *switchboard) connect(m protocol.Traced) {
	if reply, ok := b.waiting.LoadAndDelete(m.ID); ok {
		reply.(chan protocol.Traced) <- m
	}
}

// show makes the generation the monitor's subject. It comes just before the workers begin.
func (r *run) show() {
	r.subject = &subject{pool: r.pool}
	for _, s := range r.pool.seats {
		r.subject.seats = append(r.subject.seats, seat{index: s.index, process: s.process, conn: s.conn})
		if r.host.Monitor.AwaitsProfile() {
			s.send(protocol.Record{})
		}
	}
	r.host.Monitor.Watch(r.subject)
}

// call sends each worker a message, and returns their replies.
func (s *subject) call(ctx context.Context, message func(id uint64) any) ([]protocol.Traced, error) {
	board, replies := &s.pool.traces, make([]chan protocol.Traced, len(s.seats))
	for i := range s.seats {
		id := board.last.Add(1)
		replies[i] = make(chan protocol.Traced, 1)
		board.waiting.Store(id, replies[i])
		defer board.waiting.Delete(id)
		s.seats[i].send(message(id))
	}
	var all []protocol.Traced
	for i, worker := range s.seats {
		select {
		case reply := <-replies[i]:
			if all = append(all, reply); reply.Refusal != "" {
				return nil, errors.New(reply.Refusal)
			}
		case <-worker.process.Done():
			return nil, fmt.Errorf("worker %d exited during the profile", worker.index)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return all, nil
}

func (s *subject) Record(ctx context.Context) (first int64, err error) {
	replies, err := s.call(ctx, func(id uint64) any { return protocol.Record{ID: id} })
	for _, reply := range replies {
		first = max(first, reply.First)
	}
	return first, err
}

func (s *subject) Collect(ctx context.Context, order trace.Order) (ranks []trace.Rank, err error) {
	replies, err := s.call(ctx, func(id uint64) any { return protocol.Collect{ID: id, Order: order} })
	for _, reply := range replies {
		ranks = append(ranks, reply.Ranks...)
	}
	return ranks, err
}

func (s *subject) Memory(rank int) (any, error) {
	if plan := s.pool.plan; rank < 0 || rank >= plan.Mesh.Size() {
		return nil, fmt.Errorf("the mesh %s has no rank %d", plan.Mesh, rank)
	}
	return s.pool.plan.Liveness(rank), nil
}

// notePace smooths the paces that a step has reported, if any.
func (s *subject) notePace(pace []int64) {
	if s == nil || pace == nil {
		return
	}
	smooth := slices.Clone(pace)
	for rank, before := range s.Pace() {
		smooth[rank] = (3*before + pace[rank]) / 4
	}
	s.pace.Store(&smooth)
}

func (s *subject) Pace() []int64 {
	if pace := s.pace.Load(); pace != nil {
		return *pace
	}
	return nil
}
