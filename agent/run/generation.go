package run

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/agent/internal/process"
	"github.com/waypost/waypost/agent/internal/serve"
	"github.com/waypost/waypost/agent/run/internal/protocol"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/internal/exitcode"
	"github.com/waypost/waypost/internal/shm"
	"github.com/waypost/waypost/preemption"
)

const (
	pollPeriod = 10 * time.Millisecond // of the clients' pages
	// pollsPerCheck spaces out the look at the workers' health. Polls are counted, not timed, so that
	// suspending the whole job harms no worker.
	pollsPerCheck = 25
)

// A run is one generation of a Program. One goroutine owns it; others hand it work.
type run struct {
	*Program
	*serve.Loop
	host       *agent.Host
	generation *coordinator.Generation
	door       *door
	workers    []*worker // by local rank
	poller     *time.Ticker
	polls      int
	lastStep   int // the poll that found the latest step
	progress   coordinator.Progress

	// waits governs the waits for other ranks. It ends before the saves that all have handed over.
	waits       context.Context
	cancelWaits context.CancelCauseFunc
	managers    map[int]*manager
	tasks       tasks
	incurable   error // a refusal that a restart would meet again
	lostSave    error // the failure of the save at the stop

	round    *round
	notice   *preemption.Notice // a signal to a worker here, not yet served
	hurry    *preemption.Notice // any host's, until its save has begun
	deadline time.Time          // for stopping, once that has begun
	stopped  bool               // the workers end because of a notice or a request
}

// A worker is one rank.
type worker struct {
	rank    int
	process *process.Process // nil if it is not this agent's child
	exited  bool
	halted  bool // the agent is ending it
	frozen  int  // the checks in a row that found it stopped

	client *client
	gone   bool // it has hung up
	bye    bool
	seen   int64 // of the boundaries in its page
	queue  []*protocol.Request

	staging  map[int]*shm.Segment // by manager
	resident uint64

	gate    *preemption.Gate
	holding *protocol.Request // a Reach that has no verdict yet
	synced  bool              // it has reached the round's sync point
}

func newWorker(rank int) *worker {
	return &worker{rank: rank, gate: preemption.NewGate(0), staging: map[int]*shm.Segment{}}
}

// ended reports whether nothing more can come from w.
func (w *worker) ended() bool {
	if w.process == nil {
		return w.gone
	}
	return w.exited && !w.connected()
}

func (w *worker) connected() bool { return w.client != nil && !w.gone }

func (w *worker) send(reply protocol.Reply) { w.client.send(reply, nil) }

func (w *worker) answer(request *protocol.Request, err error) {
	w.send(protocol.Reply{Type: protocol.Done, ID: request.ID, Error: protocol.NewError(err)})
}

func newRun(p *Program, host *agent.Host, g *coordinator.Generation) *run {
	r := &run{
		Program: p, Loop: serve.NewLoop(host, g), host: host, generation: g,
		poller: time.NewTicker(pollPeriod), managers: map[int]*manager{},
	}
	r.waits, r.cancelWaits = context.WithCancelCause(g.Context())
	return r
}

func (r *run) begin() error {
	announced := make(chan struct{})
	defer close(announced)
	if r.attached != nil {
		r.attach()
	} else if err := r.spawn(announced); err != nil || r.stopped {
		return err
	}
	start := event.Start{Step: max(r.saved, 0), Job: r.host.Job, Hosts: len(r.generation.Members)}
	for _, w := range r.workers {
		if w.process != nil {
			start.Workers = append(start.Workers, event.Worker{Rank: w.rank, PID: w.process.PID()})
			r.progress.Workers = append(r.progress.Workers, coordinator.Worker{Rank: w.rank, PID: w.process.PID()})
		}
	}
	r.progress.Step = start.Step
	r.host.Session.SetProgress(r.progress)
	r.host.Emit(start)
	return nil
}

// serve runs until done holds, the generation ends or something fails.
func (r *run) serve(done func() bool) error {
	for !done() {
		view, changed := r.host.Session.View()
		if view.Generation == r.generation {
			r.follow(view)
		}
		if err := r.next(r.generation.Context(), changed); err != nil {
			return err
		}
	}
	return nil
}

// next waits for one thing to happen, and acts on it.
func (r *run) next(ctx context.Context, changed <-chan struct{}) error {
	var arrivals chan *client
	if r.door != nil {
		arrivals = r.door.arrivals
	}
	select {
	case <-changed:
	case c := <-arrivals:
		r.arrive(c)
	case do := <-r.Work:
		return do()
	case <-r.poller.C:
		return r.poll()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return nil
}

func (r *run) any(is func(*worker) bool) bool { return slices.ContainsFunc(r.workers, is) }

func (r *run) allEnded() bool { return !r.any(func(w *worker) bool { return !w.ended() }) }

func (r *run) usesClient() bool { return r.any(func(w *worker) bool { return w.client != nil }) }

func (r *run) arrive(c *client) {
	w := r.workers[c.local]
	w.client = c
	r.flag(w)
	if r.attached != nil && r.door.listener != nil && !r.any(func(w *worker) bool { return w.client == nil }) {
		r.door.listener.Close() // the launcher's next attempt may want the name
	}
	if w.exited {
		_ = c.conn.Socket().CloseRead()
	}
	go func() {
		for request := range c.requests {
			r.Post(func() error { return r.handle(w, request) })
		}
		r.Post(func() error { return r.hungUp(w) })
	}()
}

func (r *run) poll() error {
	r.readPages()
	if r.polls++; r.polls%pollsPerCheck != 0 {
		return nil
	}
	if !r.deadline.IsZero() && time.Now().After(r.deadline) && !r.allEnded() {
		return errGraceOver
	}
	for _, w := range r.workers {
		if w.frozen++; w.process == nil || w.exited || !w.process.Suspended() {
			w.frozen = 0
		} else if time.Duration(w.frozen)*pollsPerCheck*pollPeriod > r.host.Heartbeat {
			w.process.SignalGroup(syscall.SIGKILL)
			return crash{error: fmt.Errorf("%s stalled: it was suspended for %v", r.name(w), r.host.Heartbeat)}
		}
	}
	limit, idle := r.options.StepTimeout, time.Duration(r.polls-r.lastStep)*pollPeriod
	if limit > 0 && r.lastStep > 0 && idle > limit && !r.allEnded() {
		return crash{error: fmt.Errorf("%s stalled: no step has followed step %d for %v (--step-timeout)", r.name(r.laggard()), r.progress.Step, limit)}
	}
	return nil
}

// laggard returns the worker that has come least far.
func (r *run) laggard() *worker {
	return slices.MinFunc(r.workers, func(a, b *worker) int { return int(a.seen - b.seen) })
}

// readPages reports the first worker's steps, and takes every worker's signals.
func (r *run) readPages() {
	for local, w := range r.workers {
		if w.client == nil {
			continue
		}
		page := w.client.page
		w.seen = page.Steps(w.seen, func(step int64, took time.Duration) {
			if local == 0 {
				r.stepped(step, took)
			}
		})
		if signal := page.Signal.Load(); signal != 0 {
			r.signalled(w, syscall.Signal(signal))
			page.Signal.Store(0)
		}
	}
}

func (r *run) stepped(step int64, took time.Duration) {
	r.progress.Step, r.times.Step, r.lastStep = step, took, r.polls+1
	r.host.Session.SetProgress(r.progress)
	if r.options.StepEvents {
		r.host.Emit(event.Step{Step: step, Loss: event.Unknown, GradNorm: event.Unknown, Seconds: took.Seconds()})
	}
}

func (r *run) name(w *worker) string {
	name := fmt.Sprint("rank ", w.rank)
	if w.process != nil {
		name = fmt.Sprintf("worker %d (pid %d)", w.rank, w.process.PID())
	}
	if len(r.generation.Members) > 1 {
		name += " on " + r.generation.Members[r.generation.Index].Host
	}
	return name
}

// exited acts on the end of a worker's process.
func (r *run) exited(w *worker) error {
	w.exited = true
	if w.connected() {
		_ = w.client.conn.Socket().CloseRead() // a child of the worker may hold the other end
	}
	w.process.SignalGroup(syscall.SIGTERM)
	r.readPages()
	r.dispatch()
	r.completeRound()
	switch signal, code := w.process.Killer(), w.process.ExitCode(); {
	case w.halted, r.stopped && w.client == nil, code == 0:
		return nil
	case code == exitcode.Preempted:
		r.stopped = true
		return nil
	case slices.Contains(noticeSignals, signal):
		r.host.Notice(fmt.Sprintf("%s to worker %d", unix.SignalName(signal), w.rank))
		r.stopped = true
		return stray{signal}
	default:
		return crash{fmt.Errorf("%s %s", r.name(w), w.process.Outcome()), signal == 0}
	}
}

// hungUp acts on the end of a worker's connection.
func (r *run) hungUp(w *worker) error {
	w.gone = true
	r.readPages()
	r.dispatch()
	r.completeRound()
	switch {
	case w.client.garbled != nil:
		return agent.Fatal(fmt.Errorf("%s sent a message that cannot be read: %w", r.name(w), w.client.garbled))
	case w.process == nil && !w.bye:
		return crash{error: fmt.Errorf("%s has crashed", r.name(w))}
	case w.process == nil && r.any(func(w *worker) bool { return w.client == nil }):
		return crash{error: fmt.Errorf("%s ended before all ranks had connected", r.name(w))}
	}
	return nil
}
