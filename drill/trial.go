package drill

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/waypost/waypost/drill/internal/rig"
	"github.com/waypost/waypost/internal/tap"
)

// spareRestarts lets a script fail by itself, as when another process takes its port.
const spareRestarts = 1

// A trial is one run of the job from its first step to its last, over any number of launches.
type trial struct {
	*drill
	ctx       context.Context
	name      string
	dir, out  string
	job       *rig.Launch
	cluster   *rig.Cluster
	clustered bool
	planned   int // faults
	resized   bool
	echo      echo

	hold    int64     // where the workers are held
	life    *rig.Life // the workers that the current fault strikes
	pids    []int
	mark    int // the number of this launch's events before the current fault
	struck  time.Time
	damaged string

	result Result
	fault  *Fault // the current one, in result
}

func (d *drill) newTrial(ctx context.Context, name string) (*trial, error) {
	dir, err := os.MkdirTemp(d.local, "")
	return &trial{drill: d, ctx: ctx, name: name, dir: dir, out: d.scratch + "/" + name}, err
}

func (t *trial) close() {
	if t.job != nil {
		t.job.Close()
	}
	if t.cluster != nil {
		t.cluster.Close()
	}
	t.echo.close()
}

func (d *drill) runScenario(ctx context.Context, s Scenario) Result {
	began := time.Now()
	t, err := d.newTrial(ctx, s.Name)
	if err == nil {
		err = t.run(s)
		t.close()
	}
	if err != nil {
		t.problem("%v", err)
	}
	if err := d.discard(ctx, t.out); err != nil {
		t.problem("%v", err)
	}
	t.result.Name, t.result.Seconds = s.Name, time.Since(began).Seconds()
	t.result.sumUp()
	return t.result
}

func (t *trial) run(s Scenario) error {
	blows, err := t.schedule(s)
	if err != nil {
		return err
	}
	t.hold, t.clustered, t.planned = blows[0].step, blows[0].clustered, len(blows)
	if err := t.launch(nil); err != nil {
		return err
	}
	var samples []Usage
	for i, b := range blows {
		if len(blows) > 100 && i > 0 && i%100 == 0 {
			t.Progress(fmt.Sprintf("%s: %d of %d faults", s.Name, i, len(blows)))
		}
		t.clustered = b.clustered
		if err := t.approach(b); err != nil {
			return fmt.Errorf("%s did not take place: %w", b.name, err)
		}
		if b.sampled {
			sample, err := t.usage()
			if err != nil {
				return err
			}
			samples = append(samples, sample)
		}
		t.result.Faults = append(t.result.Faults, Fault{Name: b.name, Step: t.hold})
		t.fault, t.struck = &t.result.Faults[i], time.Now()
		if err := b.strike(t, b); err != nil {
			return fmt.Errorf("%s at step %d: %w", b.name, t.fault.Step, err)
		}
	}
	t.fault = nil
	if samples != nil {
		t.checkFlat(samples)
	}
	if err := t.finish(); err != nil {
		return err
	}
	return t.checkState()
}

// problem fails the scenario, and lets it go on.
func (t *trial) problem(format string, args ...any) {
	t.result.Problems = append(t.result.Problems, fmt.Sprintf(format, args...))
}

// launch starts the job's command, for the first time or again.
func (t *trial) launch(storage *rig.Storage) (err error) {
	if t.job != nil {
		t.job.Close()
	}
	flags := []string{"--json", "--out", t.out, "--grace", t.Grace.String()}
	if t.isScript() { // it may save so rarely that all faults fall between two checkpoints
		flags = append(flags, "--max-restarts", fmt.Sprint(spareRestarts+t.planned))
	}
	if t.clustered && t.cluster == nil {
		if t.cluster, err = rig.StartCluster(t.ctx, t.Executable, t.dir); err != nil {
			return err
		}
	}
	if t.cluster != nil {
		flags = append(flags, t.cluster.Flags()...)
	}
	workers := 0
	if t.resized {
		workers = t.baseline.workers
	}
	config := rig.Config{
		Command: append([]string{t.Executable}, t.Subject.arguments(flags, workers)...),
		// The scope keeps the drill's jobs out of sight of the user's own commands.
		Env: []string{"WAYPOST_SCOPE=" + t.dir},
		Dir: t.dir, Patience: t.Timeout, Hold: t.hold, Storage: storage,
	}
	if t.baseline.patience != 0 {
		config.Patience = t.baseline.patience
	}
	if t.isScript() {
		config.Intercept = t.steerScript()
	}
	t.mark = 0
	t.job, err = rig.Start(config)
	return err
}

// steerScript returns what the Python client is told in this launch.
func (t *trial) steerScript() func(tap.Question) tap.Answer {
	first := t.baseline.final == ""
	echoes := !first && !t.comparable()
	var surveyed atomic.Bool
	return func(q tap.Question) tap.Answer {
		return tap.Answer{
			Echo:   echoes && t.echo.follow(t.ctx, t.checkpoints(), q),
			Slots:  first && q.Rank == 0 && q.Step >= minSteps && !surveyed.Swap(true),
			Finish: t.Steps != 0 && q.Step >= t.Steps,
		}
	}
}

// checkpoints returns the folder that holds them, which for a script may lie below its output.
func (t *trial) checkpoints() string { return t.out + t.baseline.below }

// comparable reports whether the run must end with the undisturbed one's bits.
func (t *trial) comparable() bool { return t.baseline.deterministic && (!t.resized || !t.isScript()) }

// letRun moves the hold on to step.
func (t *trial) letRun(step int64) {
	t.hold = max(t.hold, step)
	t.job.Hold(t.hold)
}

// reach returns once all workers are held, at step or at the earliest one after it.
func (t *trial) reach(step int64) error {
	t.letRun(step)
	return t.job.Await(t.ctx, fmt.Sprint("step ", t.hold), func(s *rig.State) bool {
		if s.Exited || s.Life().Completed() < t.hold {
			return false
		}
		t.life, t.pids, t.mark = s.Life(), s.Life().PIDs(), len(s.Events)
		t.hold = t.life.Completed()
		return true
	})
}

// approach brings the job to where a fault strikes.
func (t *trial) approach(b blow) error {
	step := max(b.step, t.hold)
	if b.inSave {
		save, saves := t.baseline.nextSave(step)
		if !saves {
			return fmt.Errorf("the job has no save left after step %d", step)
		}
		return t.reach(save)
	}
	if err := t.reach(step); err != nil {
		return err
	}
	return t.checkRoom()
}

func (t *trial) checkRoom() error {
	if t.hold+2 > t.baseline.last {
		return fmt.Errorf("the job is at step %d of %d, too near its end; give it more steps", t.hold, t.baseline.last)
	}
	return nil
}

// committed returns the step of this launch's last checkpoint, or else the one that it began with.
func (t *trial) committed() (step int64) {
	t.job.Look(func(s *rig.State) {
		step = s.Lives[0].From
		for _, e := range slices.Backward(s.Events) {
			if e.Kind == "checkpoint" {
				step = e.Step
				return
			}
		}
	})
	return step
}

// progress returns the last step that all the struck workers completed.
func (t *trial) progress(old *rig.Launch) (step int64) {
	old.Look(func(*rig.State) { step = t.life.Completed() })
	return step
}

// catchUp waits until new workers have completed a step more than the struck ones, which ran in the
// launch old. It records the time since began and the steps done twice, and returns the step resumed from.
func (t *trial) catchUp(old *rig.Launch, began time.Time) (from int64, err error) {
	err = t.job.Await(t.ctx, "new workers", func(s *rig.State) bool { return s.Life() != t.life && s.Life().Completed() >= 0 })
	if err != nil {
		return 0, err
	}
	before := t.progress(old)
	target := min(before+1, t.baseline.last)
	t.letRun(target)
	err = t.job.Await(t.ctx, fmt.Sprint("the job to catch up with step ", target), func(s *rig.State) bool {
		from = s.Life().From
		return s.Life().Completed() >= target
	})
	t.fault.RecoverySeconds = max(t.fault.RecoverySeconds, (time.Since(began) - t.echo.pause()).Seconds())
	t.fault.StepsLost += max(0, before-from)
	return from, err
}

// resume launches the job again, and requires it to start from step least or a later one.
func (t *trial) resume(least int64, storage *rig.Storage) (from int64, err error) {
	old, began := t.job, time.Now()
	t.hold = min(t.hold, t.baseline.last) // a fault in the last save has moved it further
	if err := t.launch(storage); err != nil {
		return 0, err
	}
	if from, err = t.catchUp(old, began); err == nil && from < least {
		t.problem("the job resumed from step %d, although step %d was committed", from, least)
	}
	return from, err
}

// finish lets the job run to its end.
func (t *trial) finish() error {
	t.letRun(rig.Never)
	code, err := t.job.Wait(t.ctx)
	if err == nil && code != 0 {
		err = t.job.Outcome()
	}
	return err
}

// checkState compares the final state with the undisturbed run's or, where that tells nothing,
// what was restored with what was saved.
func (t *trial) checkState() error {
	if t.comparable() {
		difference, err := compare(t.ctx, t.baseline.final, fmt.Sprint(t.checkpoints(), "@", t.baseline.last))
		if err != nil {
			return fmt.Errorf("compare the final state: %w", err)
		}
		if t.result.Identical = new(difference == ""); difference != "" {
			t.problem("the final state differs from the undisturbed run's in %s%s", difference, t.hint())
		}
		return nil
	}
	checked, err := t.echo.verdict()
	if checked {
		t.result.Restored = new(err == nil)
	}
	if unsaved := t.baseline.unsaved; checked && len(unsaved) > 0 {
		err = errors.Join(err, fmt.Errorf("a resume loses the script's %s, which its state leaves out", strings.Join(unsaved, " and ")))
	}
	return errors.Join(err, verify(t.ctx, fmt.Sprint(t.checkpoints(), "@", t.baseline.last)))
}

func (t *trial) hint() string {
	switch {
	case len(t.baseline.unsaved) > 0:
		return "; the script's state leaves out its " + strings.Join(t.baseline.unsaved, " and ")
	case t.isScript():
		return "; does the script save all that training depends on, such as its random generators and its place in the data?"
	}
	return ""
}
