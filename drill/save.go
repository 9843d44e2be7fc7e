package drill

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/drill/internal/rig"
	"github.com/waypost/waypost/internal/observe"
	"github.com/waypost/waypost/storage"
)

func (t *trial) awaitWrite(trap *rig.Storage) error {
	return t.job.Await(t.ctx, fmt.Sprint("a save of step ", trap.From, " or later"), func(*rig.State) bool { return trap.Caught > 0 })
}

// enterSave lets the held step's save begin, and returns once trap has caught a write of it: one of
// its data in half of all blows, and else that of its manifest.
func (t *trial) enterSave(b blow, trap *rig.Storage) error {
	trap.From, trap.Manifest = t.hold, b.phase >= 0.5
	if t.fault.Detail = "at the first write"; trap.Manifest {
		t.fault.Detail = "at the manifest's write"
	}
	t.job.Treat(trap)
	t.letRun(t.hold + 1)
	return t.awaitWrite(trap)
}

func (t *trial) killWorkerInSave(b blow) error {
	if err := t.enterSave(b, &rig.Storage{Block: true}); err != nil {
		return err
	}
	return t.hit(b, syscall.SIGKILL)
}

func (t *trial) killHostInSave(b blow) error {
	trap := &rig.Storage{Block: true}
	if err := t.enterSave(b, trap); err != nil {
		return err
	}
	t.job.Close()
	from, err := t.resume(t.committed(), nil)
	if err == nil && from >= trap.From {
		t.problem("the job resumed from step %d, whose save never ended", from)
	}
	return err
}

func (t *trial) diskFull(b blow) error { return t.failSave(b, &rig.Storage{Errno: syscall.ENOSPC}) }

// flakySave requires a save to a bucket to commit in spite of errors. A disk has none that a retry
// mends, so there the save fails, and the job must carry on.
func (t *trial) flakySave(b blow) error {
	if storage.IsLocal(t.out) {
		return t.failSave(b, &rig.Storage{Errno: syscall.EIO})
	}
	flaky, step := &rig.Storage{Flaky: true}, t.hold
	t.job.Treat(flaky)
	t.letRun(step + 1)
	err := t.job.Await(t.ctx, fmt.Sprint("the commit of step ", step), func(s *rig.State) bool {
		return s.Find(t.mark, "checkpoint", func(e observe.Event) bool { return e.Step == step }) != nil
	})
	if err != nil {
		return err
	}
	t.calm(flaky)
	return t.checkLatest()
}

// calm ends a flaky spell.
func (t *trial) calm(flaky *rig.Storage) {
	t.job.Treat(nil)
	t.job.Look(func(*rig.State) {
		if t.fault.Detail = fmt.Sprint(flaky.Shaken, " storage calls disturbed"); flaky.Shaken == 0 {
			t.problem("the job made no storage call to disturb")
		}
	})
}

// failSave requires the job to report a failed save, and to keep what it had. It may then carry on,
// or fail and be run again.
func (t *trial) failSave(b blow, trap *rig.Storage) error {
	if err := t.enterSave(b, trap); err != nil {
		return err
	}
	cause := trap.Errno.Error()
	err := t.job.Await(t.ctx, fmt.Sprintf("the job to report %q", cause), func(s *rig.State) bool { return s.Mentions(t.mark, cause) })
	if err != nil {
		return err
	}
	if err := t.checkLatest(); err != nil {
		return err
	}
	t.job.Treat(nil)
	committed, target := t.committed(), trap.From+afterSave
	if !t.isScript() {
		target = t.hold // its next step does not depend on the save
	}
	t.letRun(target)
	var restarted, failed bool
	err = t.job.Await(t.ctx, "the job to carry on", func(s *rig.State) bool {
		restarted, failed = s.Life() != t.life, s.Exited && s.Code != 0
		return restarted || s.Exited || t.life.Completed() >= target
	})
	switch {
	case failed:
		_, err = t.resume(committed, nil)
	case restarted:
		_, err = t.catchUp(t.job, t.struck)
	}
	return err
}

// checkLatest verifies the newest checkpoint, unless the drill itself has damaged it.
func (t *trial) checkLatest() error {
	reader, err := checkpoint.Open(t.ctx, t.checkpoints())
	if errors.Is(err, checkpoint.ErrNotFound) && t.committed() == 0 {
		return nil
	} else if err != nil {
		return err
	}
	defer reader.Close()
	if reader.Info().URL == t.damaged {
		return nil
	}
	return reader.Verify(t.ctx, nil)
}
