package drill

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/drill/internal/rig"
	"github.com/waypost/waypost/storage"
)

// minPatience is the least silence that counts as a hang, once the job's pace is known.
const minPatience = 2 * time.Minute

// A baseline is what the undisturbed run showed.
type baseline struct {
	final         string  // the URL of its last checkpoint
	below         string  // the path from its output to the folder of its checkpoints
	last          int64   // that checkpoint's step
	saves         []int64 // the steps at which every run saves
	workers       int
	deterministic bool
	unsaved       []string // the optimizers that a script leaves out of its state

	stepTime, saveTime, patience time.Duration
}

// runUndisturbed finds the baseline. A script runs twice, since it may not repeat itself.
func (d *drill) runUndisturbed(ctx context.Context) (err error) {
	if d.baseline, err = d.observe(ctx, "undisturbed"); err != nil || !d.isScript() {
		return err
	}
	second, err := d.observe(ctx, "undisturbed-again")
	if err != nil {
		return err
	}
	if second.last != d.baseline.last {
		return fmt.Errorf("the script last saved step %d in one run and step %d in the next; give it a fixed length, or pass --steps", d.baseline.last, second.last)
	}
	difference, err := compare(ctx, d.baseline.final, second.final)
	d.baseline.deterministic = difference == ""
	d.baseline.saves = slices.DeleteFunc(d.baseline.saves, func(step int64) bool { return !slices.Contains(second.saves, step) })
	return errors.Join(err, d.discard(ctx, d.scratch+"/undisturbed-again"))
}

func (d *drill) observe(ctx context.Context, name string) (b baseline, err error) {
	d.Progress(name)
	t, err := d.newTrial(ctx, name)
	if err != nil {
		return b, err
	}
	defer t.close()
	t.hold = rig.Never
	if err := t.launch(nil); err != nil {
		return b, err
	}
	if err := t.finish(); err != nil {
		return b, err
	}
	var saveTimes []time.Duration
	var slots map[string][]string
	t.job.Look(func(s *rig.State) {
		for _, e := range s.Events {
			if e.Kind != "checkpoint" {
				continue
			}
			b.final, b.last, saveTimes = e.URL, e.Step, append(saveTimes, duration(e.Seconds))
			if e.Reason != checkpoint.ReasonTime {
				b.saves = append(b.saves, e.Step)
			}
		}
		slices.Sort(b.saves)
		b.stepTime, b.saveTime, slots, b.deterministic = median(s.StepTimes), median(saveTimes), s.Slots, true
		b.patience = min(d.Timeout, minPatience+10*s.LongestSilence)
		switch {
		case s.Life().Completed() < 0:
			err = errors.New("the script reported no steps from some or all workers; each must use waypost.CheckpointManager")
		case b.final == "":
			err = errors.New("the script saved no checkpoint, so there is nothing to compare; save its last step with force=True")
		case !strings.HasPrefix(b.final, t.out+"/"):
			err = fmt.Errorf("the script saved to %s; it must take its output from WAYPOST_OUT", b.final)
		case b.last < minSteps:
			err = fmt.Errorf("%w: %w", ErrUsage, tooShort(b.last))
		default:
			b.workers = len(s.Life().PIDs())
		}
	})
	if err == nil {
		folder, _ := storage.Split(b.final)
		b.below = strings.TrimPrefix(folder, t.out)
		b.unsaved, err = unsaved(ctx, b.final, slots)
	}
	return b, err
}

// unsaved returns the optimizers that have slots, and none of them in a checkpoint.
func unsaved(ctx context.Context, url string, slots map[string][]string) (optimizers []string, err error) {
	reader, err := checkpoint.Open(ctx, url)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	names := strings.Join(reader.Tree().Names, "\n")
	for _, optimizer := range slices.Sorted(maps.Keys(slots)) {
		if own := slots[optimizer]; len(own) > 0 && !slices.ContainsFunc(own, func(slot string) bool { return strings.Contains(names, slot) }) {
			optimizers = append(optimizers, optimizer+" optimizer")
		}
	}
	return optimizers, nil
}

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

func median[T ~int64](values []T) T {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
