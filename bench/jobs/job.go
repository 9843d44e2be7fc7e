package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/waypost/waypost/internal/observe"
	"github.com/waypost/waypost/storage/gcstest"
)

const bucketDelay = 50 * time.Millisecond

// A job is an endless `waypost train`. Its default model is the peer's.
type job struct {
	*observe.Job
	ctx      context.Context
	launched time.Time
	next     int
	err      error // of the first wait that failed
}

// train starts a job on synthetic data with two workers, unless the settings say otherwise.
func train(ctx context.Context, out string, every int, settings ...string) (*job, error) {
	args := []string{"train", "--json", "--out", out}
	for _, setting := range append([]string{"data.format=synthetic", "train.steps=1e9", "mesh.workers=2", fmt.Sprint("checkpoint.every=", every)}, settings...) {
		args = append(args, "--set", setting)
	}
	launched := time.Now()
	observed, err := observe.Start(exec.CommandContext(ctx, *waypost, args...))
	return &job{Job: observed, ctx: ctx, launched: launched}, err
}

// slowBucket starts a bucket for this process and its children, with a delay before each reply.
func slowBucket() (*gcstest.Server, error) {
	bucket := gcstest.New()
	bucket.Inject(func(gcstest.Request) gcstest.Fault {
		time.Sleep(bucketDelay)
		return gcstest.Pass
	})
	return bucket, os.Setenv(gcstest.HostVariable, bucket.Host())
}

// await returns the next event of a kind at step or later.
func (j *job) await(kind string, step int64) (e observe.Event) {
	if j.err == nil {
		e, j.next, j.err = j.Await(j.ctx, j.next, func(e observe.Event) bool { return e.Kind == kind && e.Step >= step })
	}
	return e
}

// signal signals the second worker of a start event, and returns when it did.
func (j *job) signal(start observe.Event, signal syscall.Signal) time.Time {
	now := time.Now()
	if j.err == nil {
		j.err = syscall.Kill(start.Workers[1].PID, signal)
	}
	return now
}

// firstStep returns the seconds from the launch to the end of the next step.
func (j *job) firstStep() float64 { return j.await("step", 0).Seen.Sub(j.launched).Seconds() }

// stop signals the agent and waits for it. It returns the first error of the job's life.
func (j *job) stop(signal syscall.Signal) error {
	_ = j.Process().Signal(signal)
	if _, err := j.Wait(j.ctx); j.err == nil {
		return err
	}
	return fmt.Errorf("%w\n%s", j.err, j.Stderr())
}

func (j *job) stepTime() float64 {
	var seconds []float64
	for _, step := range j.Events("step") {
		seconds = append(seconds, step.Seconds)
	}
	return median(seconds)
}
