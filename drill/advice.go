package drill

import (
	"fmt"
	"math"
	"time"
)

// Advice follows from the measured times.
type Advice struct {
	StepSeconds float64 `json:"step_seconds"`
	SaveSeconds float64 `json:"save_seconds"`

	// The interval between checkpoints that wastes least if a host is lost without notice every
	// MTBFSeconds, and the share of time that saves and lost steps then take.
	MTBFSeconds     float64 `json:"mtbf_seconds"`
	IntervalSeconds float64 `json:"interval_seconds"`
	IntervalSteps   int64   `json:"interval_steps"`
	Waste           float64 `json:"waste"`

	// StopSeconds is the longer of two steps and a save, and the slowest stop that was measured.
	StopSeconds  float64 `json:"stop_seconds"`
	GraceSeconds float64 `json:"grace_seconds"`
	GraceEnough  bool    `json:"grace_enough"`
}

// advise applies Young's formula. Saving every T costs save/T of the time, and a failure loses T/2 on
// average; the sum is least at the square root of 2 x save x MTBF.
func advise(step, save, grace, mtbf time.Duration, results []Result) *Advice {
	a := &Advice{
		StepSeconds: max(step, time.Microsecond).Seconds(), SaveSeconds: save.Seconds(), MTBFSeconds: mtbf.Seconds(),
		StopSeconds: (2*step + save).Seconds(), GraceSeconds: grace.Seconds(),
	}
	a.IntervalSteps = max(1, int64(math.Round(math.Sqrt(2*a.SaveSeconds*a.MTBFSeconds)/a.StepSeconds)))
	a.IntervalSeconds = float64(a.IntervalSteps) * a.StepSeconds
	a.Waste = min(1, a.SaveSeconds/a.IntervalSeconds+a.IntervalSeconds/(2*a.MTBFSeconds))
	for _, result := range results {
		if took := result.NoticeToCommitSeconds; took != nil {
			a.StopSeconds = max(a.StopSeconds, *took)
		}
	}
	a.GraceEnough = a.StopSeconds <= a.GraceSeconds
	return a
}

// String gives the advice in three lines.
func (a *Advice) String() string {
	show := func(seconds float64) string { return round(duration(seconds)) }
	verdict := "is enough"
	if !a.GraceEnough {
		verdict = "is NOT enough: get a longer one or faster storage, or count each preemption as a failure"
	}
	return fmt.Sprintf("A step takes %s and a save %s.\n"+
		"With a failure every %s, a checkpoint every %d steps (%s) wastes least: %.2g%% of the time.\n"+
		"Stopping takes up to %s, so the grace period of %s %s.",
		show(a.StepSeconds), show(a.SaveSeconds), show(a.MTBFSeconds), a.IntervalSteps, show(a.IntervalSeconds), 100*a.Waste,
		show(a.StopSeconds), show(a.GraceSeconds), verdict)
}
