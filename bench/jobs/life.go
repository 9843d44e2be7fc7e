package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// manyCheckpoints is how many an old output holds.
const manyCheckpoints = 10_000

// life takes a job through its life in settings that nothing was tuned to. It has no targets.
func life(ctx context.Context, dir string) (result, error) {
	bucket, err := slowBucket()
	if err != nil {
		return nil, err
	}
	defer bucket.Close()
	tiny := []string{"model.layers=1", "model.width=16", "model.context=8", "train.batch=2", "train.micro_batch=1"}
	old, keepAll := filepath.Join(dir, "old"), append(slices.Clone(tiny), "checkpoint.keep=0")
	filling, err := train(ctx, old, 1, keepAll...)
	if err != nil {
		return nil, err
	}
	filling.await("checkpoint", manyCheckpoints)
	if err := filling.stop(syscall.SIGTERM); err != nil {
		return nil, err
	}

	var rows []result
	for i, c := range []struct {
		name, out string
		settings  []string
	}{
		{"The default model", "", nil},
		{"A tiny model", "", tiny},
		{"Ten times the parameters", "", []string{"model.layers=10", "model.width=256"}},
		{"3 workers", "", []string{"mesh.workers=3", "mesh.data=3", "train.batch=24"}},
		{"8 workers, fsdp", "", []string{"mesh.workers=8", "mesh.data=1", "mesh.fsdp=8", "train.micro_batch=2"}},
		{"Compressed", "", []string{"checkpoint.compress=true"}},
		{"10,000 checkpoints of the tiny model", old, keepAll},
		{"A bucket with 50 ms of delay", bucket.URL("run"), nil},
	} {
		row, err := live(ctx, cmp.Or(c.out, filepath.Join(dir, fmt.Sprint(i))), c.settings)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		row["setting"], rows = c.name, append(rows, row)
	}
	return result{"rows": rows}, nil
}

// live starts a job that saves every tenth step, kills a worker, preempts it and resumes it.
func live(ctx context.Context, out string, settings []string) (result, error) {
	j, err := train(ctx, out, 10, settings...)
	if err != nil {
		return nil, err
	}
	start := j.await("start", 0)
	row := result{"start": j.firstStep(), "save": j.await("checkpoint", 0).Seconds}
	killed := j.signal(start, syscall.SIGKILL)
	j.await("start", 0)
	row["recover"] = j.await("step", 0).Seen.Sub(killed).Seconds()
	noticed := time.Now()
	if err := j.stop(syscall.SIGTERM); err != nil {
		return nil, err
	}
	row["stop"], row["step"] = time.Since(noticed).Seconds(), j.stepTime()
	if j, err = train(ctx, out, 10, settings...); err != nil {
		return nil, err
	}
	row["resume"] = j.firstStep()
	return row, j.stop(syscall.SIGKILL)
}
