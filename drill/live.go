package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/coordinator"
	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/preemption"
)

const (
	livePoll = 20 * time.Millisecond
	// slowPoll is for storage, and for a job that may take minutes to come back.
	slowPoll = 100 * time.Millisecond
	// lookTime bounds a call to a coordinator that may have gone with its job.
	lookTime = time.Second
)

// LiveOptions describe a drill on a running job. Only Find is required.
type LiveOptions struct {
	// Find returns the job as it is now, and a client of its coordinator that lasts until ctx ends.
	// It is called again and again, since an embedded coordinator goes with its job and comes back at
	// another address.
	Find func(ctx context.Context) (*pb.Job, *coordinator.Client, error)
	// Grace is the time that the job has for committing.
	Grace time.Duration
	// Timeout bounds the wait for the commit, and that for the job's return.
	Timeout  time.Duration
	Progress func(string)
}

type live struct {
	LiveOptions
	job    *pb.Job // before the notice
	result Result
}

// Live preempts a running job, and checks that it commits in time and comes back from that step.
// Whatever runs the job has to start it again, as after a real preemption.
func Live(ctx context.Context, options LiveOptions) (*Report, error) {
	l := &live{LiveOptions: options}
	l.Grace, l.Timeout = cmp.Or(l.Grace, preemption.DefaultGrace), cmp.Or(l.Timeout, DefaultTimeout)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	job, client, err := l.Find(ctx)
	if err != nil {
		return nil, err
	} else if job.State != "running" {
		return nil, fmt.Errorf("job %q is %s, not running", job.Name, job.State)
	}
	l.job = job
	// Where its coordinator is embedded, only storage can tell what a job did last.
	known, _ := l.latest(ctx)
	noticed := time.Now()
	if _, err := client.Steer(ctx, job.Name, coordinator.Preempt); err != nil {
		return nil, err
	}
	l.say("preempted job %s; waiting for its commit", job.Name)
	fault := Fault{Name: "preempt", Step: job.Step}
	if err := l.follow(ctx, &fault, known.URL, noticed); ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil {
		l.result.Problems = append(l.result.Problems, err.Error())
	}
	l.result.Name, l.result.Faults, l.result.Seconds = "live", []Fault{fault}, time.Since(noticed).Seconds()
	l.result.sumUp()
	return &Report{Passed: l.result.Passed, Steps: job.Steps, Scenarios: []Result{l.result}}, nil
}

func (l *live) say(format string, args ...any) {
	if l.Progress != nil {
		l.Progress(fmt.Sprintf(format, args...))
	}
}

func (l *live) follow(ctx context.Context, fault *Fault, known string, noticed time.Time) error {
	step, err := l.awaitCommit(ctx, known, noticed)
	if err != nil {
		return err
	}
	committed := time.Now()
	took := committed.Sub(noticed)
	fault.SyncStep, fault.NoticeToCommitSeconds = &step, new(took.Seconds())
	if took > l.Grace {
		l.result.Problems = append(l.result.Problems, missedGrace(took, l.Grace))
	}
	l.say("step %d is committed; waiting up to %v for the job to be started again", step, l.Timeout)
	if fault.StepsLost, err = l.awaitReturn(ctx, step); err == nil {
		fault.RecoverySeconds = time.Since(committed).Seconds()
	}
	return err
}

// look returns the job's present run, or nil, and whether that is the one that was preempted.
func (l *live) look(ctx context.Context) (job *pb.Job, same bool) {
	ctx, cancel := context.WithTimeout(ctx, lookTime)
	defer cancel()
	job, _, err := l.Find(ctx)
	if err != nil || job.Output != l.job.Output {
		return nil, false
	}
	return job, job.Id == l.job.Id && job.Started.AsTime().Equal(l.job.Started.AsTime())
}

func (l *live) latest(ctx context.Context) (checkpoint.Info, error) {
	infos, err := checkpoint.List(ctx, l.job.Output)
	if len(infos) == 0 {
		return checkpoint.Info{}, err
	}
	return infos[len(infos)-1], err
}

// poll calls try until it is done. what completes "no sign of".
func (l *live) poll(ctx context.Context, pause time.Duration, what string, try func(context.Context) (bool, error)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, l.Timeout, fmt.Errorf("after %v there is no sign of %s", l.Timeout, what))
	defer cancel()
	for {
		if done, err := try(ctx); ctx.Err() == nil && (done || err != nil) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// awaitCommit returns the step that the job stopped at. known is its newest checkpoint before that.
func (l *live) awaitCommit(ctx context.Context, known string, noticed time.Time) (step int64, err error) {
	err = l.poll(ctx, livePoll, "the job's commit", func(ctx context.Context) (bool, error) {
		job, same := l.look(ctx)
		switch {
		case same && job.End == nil:
			return false, nil
		case same && job.State != coordinator.Preempted.String():
			return false, fmt.Errorf("the job did not end as preempted, but as %s", strings.TrimSuffix(job.State+": "+job.End.Cause, ": "))
		case same && job.LastCheckpoint != nil && job.LastCheckpoint.Step == job.LastRound.GetStep():
			step = job.LastCheckpoint.Step
			return true, nil
		case job.GetLastCheckpoint().GetReason() == checkpoint.ReasonPreemption && job.LastCheckpoint.Step > l.job.Step:
			step = job.LastCheckpoint.Step
			return true, nil
		}
		infos, err := checkpoint.List(ctx, l.job.Output)
		for _, info := range slices.Backward(infos) {
			if info.URL == known {
				break
			} else if step = info.Step; info.Reason == checkpoint.ReasonPreemption {
				return true, nil
			}
		}
		if !same && time.Since(noticed) < max(l.Grace, preemption.DefaultGrace) {
			return false, nil // its coordinator may only be slow
		}
		return false, errors.Join(fmt.Errorf("the job is gone, and %s holds no checkpoint of its preemption", l.job.Output), err)
	})
	return step, err
}

// awaitReturn waits for a new run of the job to get past step.
func (l *live) awaitReturn(ctx context.Context, step int64) (lost int64, err error) {
	what := "the job's return; its supervisor must run it again after exit code 75"
	err = l.poll(ctx, slowPoll, what, func(ctx context.Context) (bool, error) {
		job, same := l.look(ctx)
		switch {
		case job == nil: // it may have come back and finished between two looks
			info, _ := l.latest(ctx)
			return info.Step > step, nil
		case same:
			return false, nil
		case job.State == coordinator.Failed.String():
			return false, fmt.Errorf("the job came back and failed: %s", job.End.Cause)
		case job.Step > 0 && job.Step < step:
			lost = step - job.Step
			return false, fmt.Errorf("the job came back at step %d or earlier, although step %d was committed", job.Step, step)
		}
		return job.Step > step, nil
	})
	return lost, err
}
