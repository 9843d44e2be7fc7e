package train

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/internal/serve"
	"github.com/waypost/waypost/agent/train/internal/protocol"
)

// restTime is how long a worker gets to come to rest. Killing it instead loses no state.
const restTime = 2 * time.Second

// A trouble is a failure that another generation may cure.
type trouble struct {
	error
	// reflected says that a collective failed because of something else.
	reflected bool
	remote    bool // on another host
}

func (r *run) failed(m protocol.Failed) error {
	if !m.Collective {
		return agent.Fatal(errors.New(m.Message))
	}
	local := slices.ContainsFunc(m.Culprits, func(rank int) bool { return slices.Contains(r.pool.ranks, rank) })
	return trouble{errors.New(m.Message), true, !local && len(r.placement) > 1}
}

func (r *run) exited(s *seat, m exited) error {
	who := s.String()
	if len(r.placement) > 1 {
		who += " on " + r.generation.Members[r.generation.Index].Host
	}
	s.process = nil
	delete(r.busy, s)
	switch {
	case r.finished:
		return nil
	case m.silent:
		return trouble{error: fmt.Errorf("%s stalled: it gave no sign of life for %v%s", who, r.job.Timeouts.Heartbeat, r.whereIs(s))}
	}
	return trouble{error: fmt.Errorf("%s %s", who, m.outcome)}
}

// whereIs names the collective that a worker is in or, failing that, is awaited in.
func (r *run) whereIs(s *seat) string {
	where := ""
	for _, status := range r.segment.Status() {
		if status.Collective != "" && slices.Contains(s.ranks, status.Rank) {
			return " in " + status.Collective
		} else if status.Collective != "" {
			where = fmt.Sprintf(" while rank %d waited in %s", status.Rank, status.Collective)
		}
	}
	return where
}

// windUp brings the workers to rest and lets the saves in flight end. Of all that went wrong, it
// returns the first cause.
func (r *run) windUp(cause error) error {
	defer r.Loop.Close()
	r.ScheduleSave(0)
	r.dropScan()
	r.segment.Abort(cause)
	for s := range r.busy {
		s.send(protocol.Stop{})
	}
	deadline, killed := time.After(restTime), map[*seat]bool{}
	var answered uint64
	for len(r.busy) > 0 || len(r.saves) > 0 {
		view, changed := r.host.Session.View()
		r.clearTheWay(view)
		// Another host may be holding for this one's answer, short of a step that is being saved.
		if round := view.Round; round != nil && !round.Decided && round.ID != answered && len(r.saves) > 0 {
			answered = round.ID
			step := min(r.progress.Step+1, r.job.Train.Steps)
			r.Call(func(ctx context.Context) error { return r.generation.Answer(ctx, round.ID, step) })
		}
		var err error
		select {
		case <-changed:
		case letter := <-r.pool.inbox:
			if _, rests := letter.message.(protocol.Stopped); rests && killed[letter.seat] {
				continue // too late: wait for its exit
			}
			if err = r.read(letter); killed[letter.seat] {
				continue
			}
		case do := <-r.Work:
			err = do()
		case <-deadline:
			for s := range r.busy {
				s.process.Signal(syscall.SIGKILL)
				killed[s] = true
			}
		}
		if weight(err) > weight(cause) {
			cause = err
		}
	}
	if t, ok := errors.AsType[trouble](cause); ok {
		return agent.Failure(t.error, t.remote, r.progress.Step > r.first)
	}
	// Only now is it known which checkpoint is the last: earlier saves may commit after a later one fails.
	if agent.IsFatal(cause) && r.progress.Step > max(r.saved, 0) {
		return fmt.Errorf("%w; %s", cause, serve.AtRisk(r.saved, r.progress.Step))
	}
	return cause
}

// weight ranks errors by how much they explain.
func weight(err error) int {
	t, isTrouble := errors.AsType[trouble](err)
	switch {
	case agent.IsFatal(err):
		return 3
	case isTrouble && !t.reflected:
		return 2
	case err != nil:
		return 1
	}
	return 0
}
