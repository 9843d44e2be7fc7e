package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// notice signals a worker at moments spread over a step. It gives the worst time to the commit, less
// the write, in steps.
func notice(ctx context.Context, dir string) (result, error) {
	var toCommit, writes, inSteps []float64
	moments := 2 * *runs
	for i := range moments {
		j, err := train(ctx, filepath.Join(dir, fmt.Sprint(i)), 0)
		if err != nil {
			return nil, err
		}
		start := j.await("start", 0)
		time.Sleep(time.Duration(j.await("step", 5).Seconds * 1e9 * float64(i) / float64(moments)))
		noticed := j.signal(start, syscall.SIGTERM)
		commit := j.await("checkpoint", 0)
		if err := j.stop(syscall.SIGKILL); err != nil {
			return nil, err
		}
		took := commit.Seen.Sub(noticed).Seconds()
		toCommit, writes = append(toCommit, took), append(writes, commit.Seconds)
		inSteps = append(inSteps, (took-commit.Seconds)/j.stepTime())
	}
	return result{
		"notice_to_commit": median(toCommit), "write": median(writes), "worst_steps_before_write": slices.Max(inSteps),
		"target_met": slices.Max(inSteps) <= 2,
	}, nil
}
