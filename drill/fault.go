package drill

import (
	"fmt"
	"syscall"
	"time"

	"github.com/waypost/waypost/drill/internal/rig"
)

// afterSave is how many steps past a save a fault in it may take.
const afterSave = 3

// A fault is one thing that goes wrong. It finds the workers held, and leaves the job recovered.
type fault struct {
	name   string
	strike func(*trial, blow) error
	weight int // in a random mix; those that mostly wait are rare
	traits
}

type traits struct {
	inSave     bool // it strikes at a step that is about to be saved
	relaunches bool
	leader     bool // it needs a cluster
}

var (
	stops   = traits{relaunches: true}
	inSaves = traits{inSave: true}

	preemptOne        = &fault{"preempt-one", (*trial).preemptOne, 10, stops}
	preemptAll        = &fault{"preempt-all", (*trial).preemptAll, 10, stops}
	preemptInSave     = &fault{"preempt-during-save", (*trial).preemptInSave, 10, stops}
	preemptLeaderless = &fault{"preempt-without-leader", (*trial).preemptLeaderless, 4, traits{relaunches: true, leader: true}}
	resize            = &fault{"resize", (*trial).resize, 10, stops}
	corruptLatest     = &fault{"corrupt-latest", (*trial).corruptLatest, 8, stops}
	flakyPreempt      = &fault{"flaky-preempt", (*trial).flakyPreempt, 6, stops}
	killWorker        = &fault{"kill-worker", (*trial).killWorker, 30, traits{}}
	stallWorker       = &fault{"stall-worker", (*trial).stallWorker, 1, traits{}}
	killLeader        = &fault{"kill-leader", (*trial).killLeader, 4, traits{leader: true}}
	killWorkerInSave  = &fault{"kill-worker-during-save", (*trial).killWorkerInSave, 12, inSaves}
	killHostInSave    = &fault{"kill-host-during-save", (*trial).killHostInSave, 3, traits{inSave: true, relaunches: true}}
	flakySave         = &fault{"flaky-save", (*trial).flakySave, 6, inSaves}
	diskFull          = &fault{"disk-full", (*trial).diskFull, 6, inSaves}

	faults = []*fault{
		preemptOne, preemptAll, preemptInSave, preemptLeaderless, resize, corruptLatest, flakyPreempt,
		killWorker, stallWorker, killLeader, killWorkerInSave, killHostInSave, flakySave, diskFull,
	}
)

// signal sends a signal to the blow's victim.
func (t *trial) signal(b blow, signal syscall.Signal) error {
	worker := b.victim % len(t.pids)
	t.fault.Worker = &worker
	if err := syscall.Kill(t.pids[worker], signal); err != nil {
		return fmt.Errorf("signal worker %d (pid %d): %w", worker, t.pids[worker], err)
	}
	return nil
}

func (t *trial) killWorker(b blow) error  { return t.hitInStep(b, syscall.SIGKILL) }
func (t *trial) stallWorker(b blow) error { return t.hitInStep(b, syscall.SIGSTOP) }

// hitInStep lets the workers begin one step, and strikes at the blow's moment in it.
func (t *trial) hitInStep(b blow, signal syscall.Signal) error {
	t.letRun(t.hold + 1)
	select {
	case <-time.After(time.Duration(b.phase * float64(t.baseline.stepTime))):
	case <-t.ctx.Done():
	}
	return t.hit(b, signal)
}

// hit strikes a worker, and waits for the agent to replace it.
func (t *trial) hit(b blow, signal syscall.Signal) error {
	committed, began := t.committed(), time.Now()
	if err := t.signal(b, signal); err != nil {
		return err
	}
	t.job.Release(t.life)
	t.job.Treat(nil)
	from, err := t.catchUp(t.job, began)
	switch {
	case err != nil:
		return err
	case t.fault.StepsLost > 0 && !t.isScript():
		t.problem("%d completed steps were lost, although the agent survived", t.fault.StepsLost)
	case from < committed:
		t.problem("the job resumed from step %d, although step %d was committed", from, committed)
	}
	t.job.Look(func(s *rig.State) {
		if s.Find(t.mark, "recovering", nil) == nil {
			t.problem("the job did not say why it restarted its workers")
		}
	})
	return nil
}

// killLeader requires the job to train on without a leader, and with the next.
func (t *trial) killLeader(blow) error {
	if err := t.cluster.KillLeader(t.ctx); err != nil {
		return err
	}
	began, struck := time.Now(), t.life
	if err := t.reach(t.hold + 1); err != nil {
		return err
	}
	if err := t.cluster.AwaitLeader(t.ctx); err != nil {
		return err
	}
	t.fault.RecoverySeconds = time.Since(began).Seconds()
	if t.life != struck {
		t.problem("the workers were restarted when the coordinator's leader died")
	}
	return t.cluster.Mend(t.ctx)
}
