package run

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/run/internal/protocol"
	"github.com/waypost/waypost/checkpoint"
)

const (
	defaultTimeout = 30 * time.Minute
	maxProblem     = 8 << 10
)

// tasks do the requests' I/O one after another, in the order in which all ranks made them.
type tasks struct {
	last     chan struct{} // closed once the latest has returned
	running  int           // those, and the saves in flight
	agreeing int           // the saves that other hosts have yet to hand over
	calls    int           // the collective requests so far
}

// task runs do after all earlier tasks, and then what do returns on the run's goroutine.
func (r *run) task(do func() func()) {
	previous, done := r.tasks.last, make(chan struct{})
	r.tasks.last = done
	r.background(func() func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		return do()
	})
}

// background is task without the order. The generation does not end before it.
func (r *run) background(do func() func()) {
	r.tasks.running++
	go func() {
		then := do()
		r.Post(func() error {
			if r.tasks.running--; then != nil {
				then()
			}
			return nil
		})
	}()
}

// handle acts on a client's request.
func (r *run) handle(w *worker, request *protocol.Request) error {
	r.readPages()
	m := r.managers[request.Manager]
	switch kind := request.Type; {
	case kind == protocol.Bye:
		w.bye = true
	case kind == protocol.Reach && request.Step != nil:
		w.holding = request
		r.judge(w)
		r.completeRound()
	case r.waits.Err() != nil:
		w.answer(request, context.Cause(r.waits))
	case kind == protocol.Open && request.Options != nil, kind == protocol.Restore && request.Source != "":
		r.enqueue(w, request)
	case m == nil || m.closing:
		w.answer(request, fmt.Errorf("%q names no open manager", kind))
	case kind == protocol.Save && request.Step != nil, kind == protocol.Restore, kind == protocol.Close:
		r.enqueue(w, request)
	case kind == protocol.Reserve:
		r.reserve(w, m, request)
	case kind == protocol.Need:
		m.needed = true
	case kind == protocol.List:
		r.list(w, m, request)
	default:
		w.answer(request, fmt.Errorf("the agent cannot serve this %q request", kind))
	}
	return nil
}

// A call is one collective request, from all ranks on this host.
type call struct {
	requests []*protocol.Request // by local rank
	number   int
	timeout  time.Duration
	problem  error
	buffers  digests // of a save: this host's ranks' and, once agreed, all ranks'
}

func (r *run) timeout(request *protocol.Request) time.Duration {
	if m := r.managers[request.Manager]; request.Options == nil && m != nil {
		return m.timeout
	} else if request.Options != nil && request.Options.Timeout > 0 {
		return seconds(request.Options.Timeout)
	}
	return defaultTimeout
}

func seconds(s float64) time.Duration { return time.Duration(min(s, 1e9) * float64(time.Second)) }

func (r *run) enqueue(w *worker, request *protocol.Request) {
	w.queue = append(w.queue, request)
	if r.dispatch(); len(w.queue) == 0 {
		return
	}
	// The timer must not keep the request, whose state may be large.
	id, timeout := request.ID, r.timeout(request)
	r.After(timeout, func() error {
		if len(w.queue) > 0 && w.queue[0].ID == id {
			r.refuse(fmt.Errorf("waited %v for %s to %s; every rank must make the same calls: %w",
				timeout, r.absent(), describe(w.queue[0]), context.DeadlineExceeded))
		}
		return nil
	})
}

func (r *run) absent() string {
	var names []string
	for _, w := range r.workers {
		if len(w.queue) == 0 {
			names = append(names, fmt.Sprint("rank ", w.rank))
		}
	}
	return strings.Join(names, ", ")
}

// refuse fails the first request of each worker that has one.
func (r *run) refuse(err error) {
	for _, w := range r.workers {
		if len(w.queue) > 0 {
			w.answer(w.queue[0], err)
			w.queue = slices.Delete(w.queue, 0, 1)
		}
	}
}

// dispatch starts each call that all workers have made, and refuses those that one never will.
func (r *run) dispatch() {
	waits := func(w *worker) bool { return len(w.queue) > 0 }
	for r.any(waits) {
		if i := slices.IndexFunc(r.workers, func(w *worker) bool { return !waits(w) && (w.gone || w.ended()) }); i >= 0 {
			request := r.workers[slices.IndexFunc(r.workers, waits)].queue[0]
			r.refuse(fmt.Errorf("cannot %s: %s has ended", describe(request), r.name(r.workers[i])))
			continue
		} else if r.any(func(w *worker) bool { return !waits(w) }) {
			return
		}
		r.tasks.calls++
		head := r.workers[0].queue[0]
		c := &call{number: r.tasks.calls, timeout: r.timeout(head)}
		for _, w := range r.workers {
			request := w.queue[0]
			c.requests, w.queue = append(c.requests, request), slices.Delete(w.queue, 0, 1)
			if c.problem == nil && request.Problem != "" {
				c.problem = fmt.Errorf("rank %d could not %s: %s", w.rank, describe(request), request.Problem)
			} else if c.problem == nil && signature(request) != signature(head) {
				c.problem = diverged(fmt.Sprint("rank ", r.workers[0].rank), signature(head), fmt.Sprint("rank ", w.rank), signature(request))
			}
		}
		switch m := r.managers[head.Manager]; head.Type {
		case protocol.Open:
			r.open(c)
		case protocol.Save:
			r.save(c, m)
		case protocol.Restore:
			r.restore(c, m)
		case protocol.Close:
			r.close(c, m)
		}
	}
}

func describe(request *protocol.Request) string {
	switch {
	case request.Type == protocol.Open:
		return "make a CheckpointManager for " + request.Options.Out
	case request.Type == protocol.Close:
		return "close the CheckpointManager"
	case request.Step != nil:
		return fmt.Sprint(request.Type, " step ", *request.Step)
	}
	return request.Type
}

// signature is what the ranks' requests must share.
func signature(request *protocol.Request) string {
	text := describe(request)
	if request.Manager > 1 {
		text += fmt.Sprint(" (manager ", request.Manager, ")")
	}
	return text
}

func diverged(one, does, other, doesInstead string) error {
	return fmt.Errorf("%w: %s wants to %s, and %s to %s", checkpoint.ErrDiverged, one, does, other, doesInstead)
}

// agree returns once all hosts have made the call, and fails on all if it cannot go ahead on one.
func (r *run) agree(c *call) error {
	if len(r.generation.Members) == 1 {
		return c.problem
	}
	type part struct {
		Signature, Problem string
		Buffers            digests `json:",omitzero"`
	}
	mine := part{Signature: signature(c.requests[0]), Buffers: c.buffers}
	if c.problem != nil {
		mine.Problem = fmt.Sprintf("%.*s", maxProblem, c.problem)
	}
	ctx, cancel := context.WithTimeout(r.waits, c.timeout)
	defer cancel()
	all, err := agent.Exchange(ctx, r.generation, fmt.Sprint("call-", c.number), mine)
	if err != nil {
		return errors.Join(c.problem, fmt.Errorf("%s: %w", mine.Signature, err))
	}
	for host, theirs := range all {
		switch c.buffers.merge(theirs.Buffers); {
		case c.problem != nil:
		case theirs.Problem != "":
			return errors.New(theirs.Problem)
		case theirs.Signature != all[0].Signature:
			return diverged("host 0", all[0].Signature, fmt.Sprint("host ", host), theirs.Signature)
		}
	}
	return c.problem
}

// finish gives all workers the last answer to a call.
func (r *run) finish(c *call, reply protocol.Reply, err error) {
	reply.Type, reply.Error = protocol.Done, protocol.NewError(err)
	r.tell(c, reply)
	if c.requests[0].Type != protocol.Close {
		r.incurable = nil
	}
	for _, cause := range []error{checkpoint.ErrBusy, checkpoint.ErrNotRestored, checkpoint.ErrMismatch, checkpoint.ErrDamaged, checkpoint.ErrNewer} {
		if errors.Is(err, cause) {
			r.incurable = err
		}
	}
}

func (r *run) tell(c *call, reply protocol.Reply) {
	for i, w := range r.workers {
		reply.ID = c.requests[i].ID
		w.send(reply)
	}
}
