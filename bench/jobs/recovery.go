package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/waypost/waypost/internal/observe"
)

const killAfter = 15 // the step, as in the peer

// recovery runs both sides in turn, and gives the medians from the kill to the end of the next new step.
func recovery(ctx context.Context, dir string) (result, error) {
	var ours, theirs []float64
	var lost int64
	for i := range *runs {
		j, err := train(ctx, filepath.Join(dir, fmt.Sprint("waypost", i)), 10)
		if err != nil {
			return nil, err
		}
		start := j.await("start", 0)
		j.await("step", killAfter)
		killed := j.signal(start, syscall.SIGKILL)
		lost += max(0, killAfter-j.await("start", 0).Step)
		ours = append(ours, j.await("step", killAfter+1).Seen.Sub(killed).Seconds())
		if err := j.stop(syscall.SIGKILL); err != nil {
			return nil, err
		}
		seconds, err := runPeer(ctx, dir)
		if err != nil {
			return nil, err
		}
		theirs = append(theirs, seconds)
	}
	ratio := median(theirs) / median(ours)
	return result{
		"caught_up": median(ours), "torchrun_caught_up": median(theirs), "ratio": ratio, "steps_lost": lost,
		"target_met": ratio >= 10 && lost == 0,
	}, nil
}

func runPeer(ctx context.Context, dir string) (float64, error) {
	dir, err := os.MkdirTemp(dir, "")
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, *torchrun, "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29617", "--max-restarts=1", *peer, dir)
	cmd.Env = append(os.Environ(), "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo")
	run, err := observe.Start(cmd)
	if err != nil {
		return 0, err
	}
	var line struct {
		CaughtUp float64 `json:"caught_up"`
	}
	if _, _, err := run.Await(ctx, 0, func(e observe.Event) bool { return json.Unmarshal([]byte(e.Line), &line) == nil }); err != nil {
		return 0, fmt.Errorf("torchrun: %w\n%s", err, run.Stderr())
	}
	_, err = run.Wait(ctx)
	return line.CaughtUp, err
}
