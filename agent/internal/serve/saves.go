package serve

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/coordinator"
)

// The reasons for the saves that end a generation, beside checkpoint.ReasonPreemption.
const (
	ReasonRegroup = "regroup"
	ReasonCancel  = "cancel"
)

// rightOfWay is how long a periodic save may go on once a notice has come.
const rightOfWay = 200 * time.Millisecond

// StopReason returns the reason for the save at a sync point that stops the workers.
func StopReason(action coordinator.Action) string {
	return map[coordinator.Action]string{
		coordinator.Preempt: checkpoint.ReasonPreemption, coordinator.Cancel: ReasonCancel, coordinator.Regroup: ReasonRegroup,
	}[action]
}

// A Flight is a checkpoint on its way.
type Flight struct {
	Step    int64
	Stall   time.Duration
	Start   time.Time
	Size    int64 // this host's share, roughly
	Pending *checkpoint.Pending

	written  atomic.Int64
	yielding bool
}

// Progress is for [checkpoint.SaveOptions].
func (f *Flight) Progress(bytes int64) { f.written.Add(bytes) }

// Times are what a job's latest step and commit took. They outlive generations.
type Times struct {
	Step, Save time.Duration
	warned     bool
}

// GiveWay gives up a periodic save that a preemption's would queue behind, unless a fresh save
// would miss the deadline anyway: then the one in flight is the newest that can make it.
func (l *Loop) GiveWay(f *Flight, times *Times, deadline time.Time) {
	if f.yielding {
		return
	}
	f.yielding = true
	l.After(rightOfWay, func() error {
		whole := times.Save
		if written := f.written.Load(); whole == 0 && written > 0 {
			whole = time.Duration(float64(time.Since(f.Start)) * float64(f.Size) / float64(written))
		}
		if deadline.IsZero() || whole+2*times.Step < time.Until(deadline) {
			f.Pending.Cancel()
		}
		return nil
	})
}

// GaveWay reports a save that GiveWay cancelled, on this host or another.
func (l *Loop) GaveWay(f *Flight) {
	l.host.Warnf("gave up the save of step %d, to make way for the preemption's", f.Step)
}

// Committed announces a commit, and warns once if a notice would leave too little time for one.
func (l *Loop) Committed(f *Flight, times *Times, saved checkpoint.Saved) {
	times.Save = time.Since(f.Start)
	l.host.Emit(event.Checkpoint{
		Step: f.Step, URL: saved.URL, StallSeconds: f.Stall.Seconds(), Seconds: times.Save.Seconds(), Bytes: saved.Bytes, Reason: saved.Reason,
	})
	if l.generation.Index == 0 {
		l.Call(func(ctx context.Context) error { return l.host.Record(ctx, saved) })
	}
	need := times.Save + 2*times.Step
	if warning, source := l.host.Warning(); need > warning && !times.warned {
		times.warned = true
		l.host.Warnf("stopping takes %v (two steps and a save), but %s leaves only %v: a preemption would lose the steps since the last checkpoint; "+
			"save more often, or get a longer grace period", need.Round(time.Millisecond), source, warning)
	}
}

// AtRisk says which steps are lost if the job ends at step without saving. saved is the step of its
// last checkpoint, or negative.
func AtRisk(saved, step int64) string {
	if saved < 0 {
		return fmt.Sprintf("the job has no checkpoint, so its %d steps are lost", step)
	}
	return fmt.Sprintf("the checkpoint of step %d is intact, and the %d steps after it are lost", saved, step-saved)
}
