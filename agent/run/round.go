package run

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/internal/serve"
	"github.com/waypost/waypost/agent/run/internal/protocol"
	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/preemption"
)

// requestGrace is the time that clients get to stop when no host is about to go.
const requestGrace = 10 * time.Minute

var noticeSignals = []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1}

// A round is the coordinator's latest, as far as this host has served it.
type round struct {
	coordinator.Round
	completed bool
	// noticed says that a Save round serves a signal to an attached rank. Such a rank is free to
	// carry on and to be signalled again, so its signal does not end the job.
	noticed atomic.Bool
}

func (r *round) stops() bool { return r != nil && r.Action != coordinator.Save }

// signalled takes a signal that a client has caught.
func (r *run) signalled(w *worker, signal syscall.Signal) {
	if r.notice != nil {
		return
	}
	r.notice = &preemption.Notice{Source: fmt.Sprintf("%s to worker %d", unix.SignalName(signal), w.rank), Deadline: time.Now().Add(r.host.Grace)}
	if r.attached != nil {
		r.Call(r.host.Session.RequestSave)
	} else {
		r.host.Notice(r.notice.Source)
	}
	for _, w := range r.workers {
		r.flag(w)
	}
}

// flag tells a client whether to ask about its boundaries.
func (r *run) flag(w *worker) {
	if w.client == nil {
		return
	}
	open := int64(0)
	if r.notice != nil || r.round.stops() || r.round != nil && !w.synced {
		open = 1
	}
	w.client.page.Open.Store(open)
}

// follow passes the coordinator's notice and round on to the workers.
func (r *run) follow(view coordinator.View) {
	if view.Round != nil {
		r.followRound(*view.Round)
	}
	notice := view.Notice
	if notice == nil && r.round.stops() {
		notice = &preemption.Notice{}
	}
	if notice != nil && r.attached == nil && r.deadline.IsZero() {
		r.beginToStop(*notice)
	}
	if r.hurry = cmp.Or(notice, r.notice, r.hurry); r.hurry != nil {
		r.clearTheWay(r.hurry.Deadline)
	}
}

// beginToStop sets the deadline, and forwards the signal to a program that has no other way to hear of it.
func (r *run) beginToStop(notice preemption.Notice) {
	grace := requestGrace
	if !r.usesClient() && len(r.door.arrivals) == 0 {
		grace = r.host.Grace
		named := slices.IndexFunc(noticeSignals, func(s syscall.Signal) bool { return strings.HasPrefix(notice.Source, unix.SignalName(s)) })
		r.forward(noticeSignals[max(named, 0)])
	}
	if r.deadline = notice.Deadline; r.deadline.IsZero() {
		r.deadline = time.Now().Add(grace)
	}
}

// forward signals the workers, and spares their children.
func (r *run) forward(signal syscall.Signal) {
	for _, w := range r.workers {
		if !w.exited {
			r.stopped = true
			w.process.Signal(signal)
		}
	}
}

func (r *run) followRound(latest coordinator.Round) {
	if r.round == nil || r.round.ID != latest.ID {
		r.round = &round{Round: coordinator.Round{ID: latest.ID, Action: latest.Action}}
		r.answerRound()
	}
	changed := r.round.Round != latest
	if r.round.Round = latest; changed && latest.Decided {
		if r.round.noticed.Load() {
			r.hurry = cmp.Or(r.notice, &preemption.Notice{})
		}
		for _, w := range r.workers {
			w.gate.Decide(latest.ID, latest.Step)
			r.judge(w)
		}
		r.completeRound()
	}
}

func (r *run) answerRound() {
	current, id, step := r.round, r.round.ID, int64(0)
	for _, w := range r.workers {
		w.synced = false
		if r.flag(w); w.holding != nil {
			w.gate.Check(*w.holding.Step - 1)
		} else if w.client != nil {
			w.gate.Check(w.client.page.Reached.Load())
		}
		step = max(step, w.gate.Answer(id))
	}
	r.readPages()
	noticed := r.notice != nil
	r.Call(func(ctx context.Context) error {
		if r.attached != nil {
			all, err := agent.Exchange(r.waits, r.generation, fmt.Sprint("noticed-", id), noticed)
			if err != nil {
				return nil // the workers are being wound up
			}
			current.noticed.Store(slices.Contains(all, true))
		}
		return r.generation.Answer(ctx, id, step)
	})
}

// judge answers a worker that waits at a boundary, if it can.
func (r *run) judge(w *worker) {
	if w.holding == nil {
		return
	}
	verdict, between := &protocol.Verdict{}, r.round == nil || w.synced
	switch {
	case between && r.round.stops():
		verdict.Exit = true
	case between && r.notice != nil:
		return // its round is on the way
	default:
		switch w.gate.Check(*w.holding.Step) {
		case preemption.Hold:
			return
		case preemption.Sync:
			w.synced, verdict.Stop, verdict.Reason = true, r.round.stops() || r.round.noticed.Load(), r.reason()
			r.stopped = r.stopped || r.round.stops()
			r.flag(w)
		}
	}
	w.send(protocol.Reply{Type: protocol.Done, ID: w.holding.ID, Verdict: verdict})
	w.holding = nil
}

func (r *run) reason() string {
	switch {
	case r.round.stops():
		return serve.StopReason(r.round.Action)
	case r.round.noticed.Load():
		return checkpoint.ReasonPreemption
	case r.TimerFired:
		return checkpoint.ReasonTime
	}
	return checkpoint.ReasonDemand
}

// completeRound ends a Save round once all workers are through. A round that stops them ends with them.
func (r *run) completeRound() {
	current := r.round
	if current == nil || !current.Decided || current.completed || current.stops() || r.any(func(w *worker) bool { return !w.synced && !w.ended() }) {
		return
	}
	id := current.ID
	current.completed = true
	r.Call(func(ctx context.Context) error { return r.generation.Complete(ctx, id) })
	if current.noticed.Load() {
		r.notice = nil
		for _, w := range r.workers {
			r.flag(w)
			r.judge(w)
		}
	} else if r.notice != nil && r.attached != nil && !r.allEnded() {
		r.Call(r.host.Session.RequestSave) // it came too late for this round
	}
}
