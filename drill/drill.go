// Package drill runs a job undisturbed and then under faults, with real processes and real signals,
// and says whether it came through each with the same state.
//
// [Run] drills a [Train] job or a [Script] in a scratch folder. [Live] preempts a job that is
// already running.
package drill

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/waypost/waypost/drill/internal/rig"
	"github.com/waypost/waypost/preemption"
)

// The defaults of Options.
const (
	DefaultMTBF    = 24 * time.Hour
	DefaultTimeout = 10 * time.Minute
)

// minSteps is the length of the shortest job that has room for every scenario.
const minSteps = 8

// ErrUsage marks an error in the options or the job, found before any fault.
var ErrUsage = errors.New("cannot drill")

// Options describe a drill. Only Subject is required.
type Options struct {
	Subject Subject
	// Scenarios names those to run. The default is all that [Scenarios] lists but "soak".
	Scenarios []string
	// Seed decides the victims, the moments and the schedules of "chaos" and "soak".
	Seed uint64
	// Steps shortens the job.
	Steps int64
	// Faults is how many "chaos" and "soak" inject.
	Faults int

	// Grace is the time that a notice leaves for committing.
	Grace time.Duration
	// MTBF is the mean time between failures that the advice assumes.
	MTBF time.Duration
	// Timeout is how long a job may go without a step, a write or an event.
	Timeout time.Duration

	// Dir is the folder or gs:// prefix in which the scratch folder is made. The default is temporary.
	Dir string
	// Keep leaves the scratch folder's checkpoints in place.
	Keep bool
	// Executable is a program with waypost's commands. The default is this one.
	Executable string
	// Progress, if set, is told what the drill does next.
	Progress func(string)
}

// drill is one call of Run.
type drill struct {
	Options
	local    string // a folder for sockets and coordinators
	scratch  string
	baseline baseline
}

// Run carries out the drill. A scenario that fails is in the report, and is no error.
// Nothing is left running when Run returns.
func Run(ctx context.Context, options Options) (_ *Report, err error) {
	d := &drill{Options: options}
	d.Grace, d.MTBF, d.Timeout = cmp.Or(d.Grace, preemption.DefaultGrace), cmp.Or(d.MTBF, DefaultMTBF), cmp.Or(d.Timeout, DefaultTimeout)
	if d.Progress == nil {
		d.Progress = func(string) {}
	}
	chosen, err := d.check()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUsage, err)
	}
	if d.Executable == "" {
		if d.Executable, err = os.Executable(); err != nil {
			return nil, err
		}
	}
	if d.local, err = os.MkdirTemp("", "waypost-"); err != nil {
		return nil, err
	}
	defer os.RemoveAll(d.local)
	d.scratch = strings.TrimRight(cmp.Or(d.Dir, os.TempDir()), "/") + "/waypost-drill-" + strings.ToLower(rand.Text()[:10])
	if d.scratch, err = absolute(ctx, d.scratch); err != nil {
		return nil, fmt.Errorf("%w: the scratch folder: %w", ErrUsage, err)
	}
	defer func() { err = errors.Join(err, d.discard(ctx, d.scratch)) }()

	if err := d.runUndisturbed(ctx); err != nil {
		if _, refused := errors.AsType[rig.Refusal](err); refused {
			return nil, fmt.Errorf("%w: %w", ErrUsage, err)
		}
		return nil, cmp.Or(context.Cause(ctx), fmt.Errorf("the undisturbed run: %w", err))
	}
	report := &Report{Passed: true, Seed: d.Seed, Steps: d.baseline.last, Deterministic: &d.baseline.deterministic}
	if d.Keep {
		report.Scratch = d.scratch
	}
	for _, s := range chosen {
		d.Progress(s.Name)
		result := d.runScenario(ctx, s)
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		report.Scenarios, report.Passed = append(report.Scenarios, result), report.Passed && result.Passed
	}
	report.Advice = advise(d.baseline.stepTime, d.baseline.saveTime, d.Grace, d.MTBF, report.Scenarios)
	return report, nil
}

// check settles the options, and returns the scenarios to run.
func (d *drill) check() ([]Scenario, error) {
	switch {
	case d.Subject == nil:
		return nil, errors.New("there is no job")
	case d.Grace < 0 || d.MTBF < 0 || d.Timeout < 0:
		return nil, errors.New("the grace period, the time between failures and the timeout must be positive")
	case d.Faults < 0 || d.Faults > maxFaults:
		return nil, fmt.Errorf("the number of faults is %d; want 1 to %d", d.Faults, maxFaults)
	case d.Steps != 0 && d.Steps < minSteps:
		return nil, tooShort(d.Steps)
	}
	chosen, err := choose(d.Scenarios)
	if err != nil {
		return nil, err
	}
	faults := 0
	for _, s := range chosen {
		faults = max(faults, s.count(d.Faults))
	}
	d.Subject, err = d.Subject.fit(d.Steps, faults)
	return chosen, err
}

func tooShort(steps int64) error {
	return fmt.Errorf("%d steps leave no room for faults; a drill needs at least %d", steps, minSteps)
}
