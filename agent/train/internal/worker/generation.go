package worker

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/waypost/waypost/agent/train/internal/protocol"
	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/preemption"
	"github.com/waypost/waypost/trainer/data"
)

var errStopped = errors.New("stopped by the agent")

// A generation is a worker's share of one fixed mesh.
type generation struct {
	*worker
	ctx       context.Context
	cancel    context.CancelCauseFunc
	segment   *collectives.Segment
	listeners []net.Listener
	comms     []*collectives.Comm
	samples   *data.Reader
	running   sync.WaitGroup
	failed    sync.Once

	gate     *preemption.Gate
	stopAt   atomic.Int64 // the step of a round that ends the generation, or -1
	released chan struct{}
	tracer   tracer
}

func (w *worker) prepare(m protocol.Prepare) (*generation, error) {
	ranks := len(w.setup.Ranks)
	g := &generation{
		worker: w, released: make(chan struct{}, 1),
		listeners: make([]net.Listener, ranks), comms: make([]*collectives.Comm, ranks),
	}
	g.ctx, g.cancel = context.WithCancelCause(context.Background())
	g.samples = w.setup.Data.Train.Open(g.ctx)
	g.stopAt.Store(-1)
	files, err := w.conn.Take(1)
	if err != nil {
		return nil, err
	}
	if g.segment, err = collectives.OpenSegment(files[0]); err != nil {
		return nil, err
	}
	ready := protocol.Ready{Addresses: make([]string, ranks)}
	for i := 0; i < ranks && m.Listen != ""; i++ {
		if g.listeners[i], err = net.Listen("tcp", net.JoinHostPort(m.Listen, "0")); err != nil {
			return nil, err
		}
		ready.Addresses[i] = g.listeners[i].Addr().String()
	}
	w.send(ready)
	return g, nil
}

func (g *generation) begin(m protocol.Begin) {
	g.gate = preemption.NewGate(m.At.Step)
	g.gate.EndAt(max(m.At.Step, g.setup.Job.Train.Steps))
	g.running.Go(func() {
		defer g.endTracing()
		err := g.join(m)
		if err == nil {
			err = g.train(m)
		}
		if err != nil {
			g.fail(err)
		}
	})
}

// join connects each rank to the mesh and readies its state.
func (g *generation) join(m protocol.Begin) error {
	ranks, ctx := errgroup.WithContext(g.ctx)
	for i, rank := range g.setup.Ranks {
		ranks.Go(func() (err error) {
			if m.Initialize {
				g.states[m.Buffer][i].Initialize()
			}
			if g.comms[i], err = m.Mesh.Join(ctx, rank, g.segment, g.listeners[i]); err != nil {
				return err
			}
			return g.replicas[i].Start(g.comms[i], g.samples, m.At)
		})
	}
	return ranks.Wait()
}

// fail reports the generation's first error, unless the agent has already stopped it.
func (g *generation) fail(err error) {
	g.failed.Do(func() {
		failed := protocol.Failed{Message: err.Error()}
		if collective, ok := errors.AsType[*collectives.Error](err); ok {
			failed.Collective, failed.Culprits = true, collective.Ranks
		}
		if g.ctx.Err() == nil {
			g.send(failed)
		}
	})
}

func (g *generation) decide(m protocol.Decide) {
	if m.Stop {
		g.stopAt.Store(m.Step)
	}
	g.gate.Decide(m.Round, m.Step)
}

// stop brings the ranks to rest and frees all that belongs to the generation.
func (g *generation) stop() {
	g.cancel(errStopped)
	g.segment.Abort(errStopped)
	g.running.Wait()
	g.endTracing()
	for i, replica := range g.replicas {
		replica.Stop()
		if g.comms[i] != nil {
			g.comms[i].Close()
		} else if g.listeners[i] != nil {
			g.listeners[i].Close()
		}
	}
	g.samples.Close()
	g.segment.Close()
	g.send(protocol.Stopped{})
}
