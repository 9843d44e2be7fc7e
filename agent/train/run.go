package train

import (
	"context"
	"slices"
	"time"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/agent/internal/serve"
	"github.com/waypost/waypost/agent/train/internal/protocol"
	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/coordinator"
)

// A run is one generation of a Program. One goroutine owns it; others hand it work.
type run struct {
	*Program
	*serve.Loop
	host       *agent.Host
	generation *coordinator.Generation
	placement  placement
	segment    *collectives.Segment
	address    string

	busy      map[*seat]bool // the workers that have not come to rest
	addresses map[*seat][]string
	first     int64 // the step that it began after
	progress  coordinator.Progress
	pace      paceWatch
	subject   *subject

	// The catalog's scan of a crowded bucket takes seconds, which no recovery or notice waits for.
	scan     context.Context
	dropScan context.CancelFunc

	round   coordinator.Round // the latest, as far as the workers know of it
	answers []int64

	snapshots map[*seat]snapshot
	saves     []*save // in flight
	line      serve.Line
	retry     time.Duration // the pause after the latest failed save
	finished  bool          // this host has nothing left to do in the generation
}

// serve runs until the generation ends or something fails.
func (r *run) serve() error {
	if r.nextSave.IsZero() {
		r.saveIn(r.job.Checkpoint.Interval)
	} else {
		r.saveIn(max(1, time.Until(r.nextSave)))
	}
	for {
		view, changed := r.host.Session.View()
		if view.Generation == r.generation {
			r.follow(view)
		}
		var err error
		select {
		case <-changed:
		case letter := <-r.pool.inbox:
			err = r.read(letter)
		case do := <-r.Work:
			err = do()
		case <-r.generation.Context().Done():
			return context.Cause(r.generation.Context())
		}
		if err != nil {
			return err
		}
	}
}

func (r *run) tell(message any) {
	for _, s := range r.pool.seats {
		s.send(message)
	}
}

// follow passes the coordinator's round on to the workers.
func (r *run) follow(view coordinator.View) {
	r.clearTheWay(view)
	round := view.Round
	if round == nil || r.finished {
		return
	}
	if round.ID != r.round.ID {
		r.round, r.answers = coordinator.Round{}, nil
		r.tell(protocol.Ask{Round: round.ID})
	}
	if round.Decided && !r.round.Decided {
		r.tell(protocol.Decide{Round: round.ID, Step: round.Step, Stop: round.Action != coordinator.Save})
	}
	r.round = *round
}

// read acts on a worker's letter.
func (r *run) read(l letter) error {
	s := l.seat
	switch m := l.message.(type) {
	case protocol.Ready:
		r.addresses[s] = m.Addresses
	case protocol.Stepped:
		r.stepped(s, m)
	case protocol.Validated:
		r.validated(s, m)
	case protocol.Answer:
		if m.Round != r.round.ID {
			break
		}
		if r.answers = append(r.answers, m.Step); len(r.answers) == len(r.pool.seats) {
			step := slices.Max(r.answers)
			r.Call(func(ctx context.Context) error { return r.generation.Answer(ctx, m.Round, step) })
		}
	case protocol.Snapshot:
		r.snapshots[s] = snapshot{m, s.held[len(s.held)-1]}
		if len(r.snapshots) == len(r.pool.seats) {
			return r.save()
		}
	case protocol.Stopped:
		delete(r.busy, s)
	case protocol.Failed:
		return r.failed(m)
	case exited:
		return r.exited(s, m)
	}
	return nil
}

// stepped records a worker's step, and reports it once all of this host's workers have it.
func (r *run) stepped(s *seat, m protocol.Stepped) {
	if _, known := s.at(m.At.Step); !known {
		s.held = append(s.held, m)
	}
	done, ok := r.pool.completed()
	if !ok || done.At.Step <= r.progress.Step {
		return
	}
	for _, s := range r.pool.seats {
		s.held = slices.DeleteFunc(s.held, func(held protocol.Stepped) bool { return held.At.Step < done.At.Step-1 })
	}
	r.progress.Step, r.progress.Loss, r.times.Step = done.At.Step, &done.Loss, done.Took
	if done.Skipped {
		r.progress.Loss = nil
	}
	r.host.Session.SetProgress(r.progress)
	r.host.Emit(event.Step{
		Step: done.At.Step, Loss: event.Number(done.Loss), GradNorm: event.Number(done.GradNorm), Seconds: done.Took.Seconds(),
		Tokens: int64(r.job.Train.Batch) * int64(r.plan.Model.Sample().Targets), Skipped: done.Skipped, DataSeconds: done.DataWait.Seconds(),
	})
	r.subject.notePace(done.Pace)
	if rank, ratio, slow := r.pace.observe(done.Took, done.Pace); slow {
		r.host.Warnf("rank %d is slow: it computes for %.1f times as long as the others, which wait for it", rank, ratio)
	}
}
