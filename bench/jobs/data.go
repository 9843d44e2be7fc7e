package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/storage"
)

const hugeFiles, hugeBytes = 1000, 1e9

// data starts and resumes on a terabyte, and trains on a hundred files in a slow bucket.
func data(ctx context.Context, dir string) (result, error) {
	for i := range hugeFiles {
		name := filepath.Join(dir, fmt.Sprintf("%04d.txt", i))
		if err := errors.Join(os.WriteFile(name, nil, 0o600), os.Truncate(name, hugeBytes)); err != nil {
			return nil, err
		}
	}
	bucket, err := slowBucket()
	if err != nil {
		return nil, err
	}
	defer bucket.Close()
	store, err := storage.Open(ctx, bucket.URL("corpus"))
	for i, text := 0, make([]byte, 1<<18); i < 100 && err == nil; i++ {
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(text)
		err = store.Put(ctx, fmt.Sprintf("%03d.txt", i), text)
	}
	read := func(out string, steps int64, settings ...string) (l loading) {
		if err == nil {
			l, err = load(ctx, filepath.Join(dir, out), steps, settings)
		}
		return l
	}
	huge := []string{"data.format=text", "data.files=" + filepath.Join(dir, "*.txt")}
	started, resumed, synthetic := read("huge", 20, huge...), read("huge", 20, huge...), read("synthetic", 20)
	remote := read("remote", 300, "data.format=text", "data.files="+bucket.URL("corpus/*.txt"))
	loader := max(started.megabytes, resumed.megabytes) - synthetic.megabytes
	return result{
		"terabyte_start": started.firstStep, "terabyte_resume": resumed.firstStep, "terabyte_loader_mb": loader,
		"bucket_start": remote.firstStep, "bucket_share_waiting": remote.waiting,
		"target_met": max(started.firstStep, resumed.firstStep) < 2 && loader < 200 && remote.waiting < 0.02,
	}, err
}

type loading struct {
	firstStep float64
	megabytes float64 // the sum of each process's peak of resident memory
	waiting   float64 // the share of the steps' time that went into waiting for data
}

// load runs a job for so many steps, and preempts it.
func load(ctx context.Context, out string, steps int64, settings []string) (l loading, err error) {
	j, err := train(ctx, out, 100, settings...)
	if err != nil {
		return l, err
	}
	start := j.await("start", 0)
	l.firstStep = j.firstStep()
	j.await("step", start.Step+steps)
	for _, process := range append(start.Workers, event.Worker{PID: j.Process().Pid}) {
		status, readErr := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.PID))
		_, peak, _ := strings.Cut(string(status), "VmHWM:")
		var kib float64
		_, scanErr := fmt.Sscan(peak, &kib)
		l.megabytes, err = l.megabytes+kib*1024/1e6, errors.Join(err, readErr, scanErr)
	}
	err = errors.Join(err, j.stop(syscall.SIGTERM))
	var waited, took float64
	for _, step := range j.Events("step") {
		waited, took = waited+step.DataSeconds, took+step.Seconds
	}
	l.waiting = waited / took
	return l, err
}
