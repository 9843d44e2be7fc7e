package drill

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/drill/internal/rig"
	"github.com/waypost/waypost/internal/exitcode"
	"github.com/waypost/waypost/internal/observe"
)

func (t *trial) preemptOne(b blow) error { return t.cycle(t.notifyOne(b), nil, nil) }

func (t *trial) notifyOne(b blow) func() error {
	return func() error { return t.signal(b, syscall.SIGTERM) }
}

func (t *trial) notifyAll() error {
	err := syscall.Kill(-t.job.PID(), syscall.SIGTERM)
	for _, pid := range t.pids { // a script's workers may have groups of their own
		err = errors.Join(err, syscall.Kill(pid, syscall.SIGTERM))
	}
	return err
}

func (t *trial) preemptAll(blow) error { return t.cycle(t.notifyAll, nil, nil) }

func (t *trial) preemptInSave(b blow) error {
	trap := &rig.Storage{From: t.hold, Block: true}
	t.job.Treat(trap)
	return t.cycle(t.notifyOne(b), func() error {
		defer t.job.Treat(nil)
		if err := t.awaitWrite(trap); err != nil {
			return err
		}
		// A script's workers may have left by now; the agent is certain to be saving.
		return syscall.Kill(-t.job.PID(), syscall.SIGTERM)
	}, nil)
}

func (t *trial) preemptLeaderless(b blow) error {
	if err := t.cluster.KillLeader(t.ctx); err != nil {
		return err
	}
	if err := t.preemptOne(b); err != nil {
		return err
	}
	return t.cluster.Mend(t.ctx)
}

func (t *trial) resize(b blow) error {
	t.resized = !t.resized
	before := t.size()
	if err := t.preemptOne(b); err != nil {
		return err
	}
	if after := t.size(); after == before {
		t.problem("the job was not resized: it still has %s", after)
	} else {
		t.fault.Detail = fmt.Sprintf("from %s to %s", before, after)
	}
	return nil
}

func (t *trial) size() (size string) {
	t.job.Look(func(s *rig.State) {
		size = fmt.Sprint("workers=", len(s.Life().PIDs()))
		if start := s.Find(0, "start", nil); start != nil && start.Mesh != "" {
			size = start.Mesh + " " + size
		}
	})
	return size
}

func (t *trial) flakyPreempt(b blow) error {
	flaky := &rig.Storage{Flaky: true}
	t.job.Treat(flaky)
	err := t.cycle(t.notifyOne(b), nil, flaky)
	if err == nil {
		t.calm(flaky)
	}
	return err
}

// cycle preempts the job, and resumes it with a treatment of storage.
func (t *trial) cycle(notify, meanwhile func() error, storage *rig.Storage) error {
	saved, err := t.preempt(notify, meanwhile)
	if err == nil {
		_, err = t.resume(saved.Step, storage)
	}
	return err
}

// preempt delivers a notice just after the workers have passed a boundary, which is the worst
// moment, and returns the commit that follows. meanwhile, if set, runs once they are on their way.
func (t *trial) preempt(notify, meanwhile func() error) (saved observe.Event, err error) {
	noticed := time.Now()
	if err := notify(); err != nil {
		return saved, err
	}
	var sync *observe.Event
	err = t.job.Await(t.ctx, "the workers to agree on a step to stop at", func(s *rig.State) bool {
		sync = s.Find(t.mark, "sync", nil)
		return sync != nil
	})
	if err != nil {
		return saved, err
	}
	t.fault.SyncStep = &sync.Step
	t.job.Release(t.life)
	if meanwhile != nil {
		if err := meanwhile(); err != nil {
			return saved, err
		}
	}
	var commit *observe.Event
	var code int
	var overran bool
	err = t.job.Await(t.ctx, fmt.Sprintf("the job to save step %d and exit", sync.Step), func(s *rig.State) bool {
		commit = s.Find(t.mark, "checkpoint", func(e observe.Event) bool { return e.Step == sync.Step })
		code, overran = s.Code, t.life.Completed() > sync.Step
		return s.Exited || overran
	})
	switch {
	case err != nil:
		return saved, err
	case overran:
		return saved, fmt.Errorf("the job ignored the notice, and trained on past step %d; a script must exit once reached_preemption(step) is true", sync.Step)
	case commit == nil:
		return saved, fmt.Errorf("step %d was never committed: %w", sync.Step, t.job.Outcome())
	case code != exitcode.Preempted:
		return saved, fmt.Errorf("want exit code %d, so that the job gets restarted, but %w", exitcode.Preempted, t.job.Outcome())
	}
	took := commit.Seen.Sub(noticed)
	if t.fault.NoticeToCommitSeconds == nil || took.Seconds() > *t.fault.NoticeToCommitSeconds {
		t.fault.NoticeToCommitSeconds = new(took.Seconds())
	}
	if took > t.Grace {
		t.problem("%s", missedGrace(took, t.Grace))
	}
	return *commit, nil
}

func missedGrace(took, grace time.Duration) string {
	return fmt.Sprintf("the commit came %s after the notice, and missed the grace period of %v", round(took), grace)
}

func (t *trial) corruptLatest(b blow) error {
	saved, err := t.preempt(t.notifyOne(b), nil)
	if err != nil {
		return err
	}
	earlier, err := t.before(saved.Step)
	if err == nil && earlier < 0 { // the job's first checkpoint: it needs another
		if _, err := t.resume(saved.Step, nil); err != nil {
			return err
		}
		if err := t.approach(blow{fault: b.fault}); err != nil {
			return err
		}
		if saved, err = t.preempt(t.notifyOne(b), nil); err != nil {
			return err
		}
		earlier, err = t.before(saved.Step)
	}
	if err != nil {
		return err
	} else if earlier < 0 {
		return errors.New("the job keeps one checkpoint, so damage to it would leave nothing to resume from; keep at least two")
	}
	if err := flipBit(t.ctx, saved.URL, b.victim); err != nil {
		return err
	}
	t.damaged = saved.URL
	from, err := t.resume(earlier, nil)
	if err != nil {
		return err
	}
	t.fault.Detail = fmt.Sprintf("damaged step %d, resumed from step %d", saved.Step, from)
	if from >= saved.Step {
		t.problem("the job resumed from step %d, which is damaged", from)
	}
	t.job.Look(func(s *rig.State) {
		if !s.Mentions(0, checkpoint.ErrDamaged.Error()) {
			t.problem("the job did not warn that its newest checkpoint is damaged")
		}
	})
	return nil
}

// before returns the step of the newest sound checkpoint below step, or -1.
func (t *trial) before(step int64) (int64, error) {
	infos, err := checkpoint.List(t.ctx, t.checkpoints())
	found := int64(-1)
	for _, info := range infos {
		if info.Step < step && info.Problem == "" {
			found = info.Step
		}
	}
	return found, err
}
