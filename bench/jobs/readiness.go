package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/device"
)

const (
	readinessSteps = 60
	// designBuffers are the current state, the one before, and one for a save in flight.
	designBuffers = 3
	// replicas share one state, and each updates its part.
	replicas = 2
)

// readiness adds up the two things that a job does only to survive a kill: it updates into a spare
// buffer, and it reports each step to its agent. The second is bounded by all time between steps.
// It also measures the state that the agent holds after a recovery.
func readiness(ctx context.Context, dir string) (result, error) {
	j, err := train(ctx, dir, readinessSteps+1)
	if err != nil {
		return nil, err
	}
	start, previous := j.await("start", 0), j.await("step", 1)
	var between float64
	for range readinessSteps - 1 {
		step := j.await("step", 0)
		between += (step.Seen.Sub(previous.Seen).Seconds() - step.Seconds) / (readinessSteps - 1)
		previous = step
	}
	j.await("checkpoint", 0)
	j.signal(start, syscall.SIGKILL)
	j.await("start", 0)
	j.await("step", 0)
	held := stateBytes(j.Process().Pid)
	if err := j.stop(syscall.SIGKILL); err != nil {
		return nil, err
	}
	saved, err := checkpoint.List(ctx, dir)
	if err != nil {
		return nil, err
	}
	state := saved[0].Bytes
	spare, step := spareBufferCost(int(state/12/replicas)), j.stepTime()
	share, copies := (spare+max(0, between))/step, float64(held)/float64(state)
	return result{
		"step": step, "spare_buffer": spare, "between_steps": between, "share_of_step": share, "state_copies": copies,
		"target_met": share < 0.02 && copies > 0 && copies < designBuffers+0.01,
	}, nil
}

// stateBytes returns the memory behind a process's state buffers.
func stateBytes(pid int) (bytes int64) {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	for _, path := range descriptors {
		var stat syscall.Stat_t
		if target, _ := os.Readlink(path); strings.Contains(target, "waypost-state") && syscall.Stat(path, &stat) == nil {
			bytes += 512 * stat.Blocks
		}
	}
	return bytes
}

// spareBufferCost returns how many seconds longer AdamW takes into a second buffer than in place.
// As in a step, the caches have held other things since the last update.
func spareBufferCost(parameters int) float64 {
	n, other := parameters, make([]byte, 128<<20)
	current, spare, gradient := make([]float32, 3*n), make([]float32, 3*n), make([]float32, n)
	for i := range gradient {
		gradient[i] = 0.01
	}
	update := func(to, from []float32) float64 {
		for i := 0; i < len(other); i += 64 {
			other[i]++
		}
		began := time.Now()
		device.AdamW(to[:n], to[n:2*n], to[2*n:], from[:n], from[n:2*n], from[2*n:], gradient,
			device.AdamWStep{LR: 1e-3, Beta1: 0.9, Beta2: 0.95, Eps: 1e-8, Step: 1, GradScale: 1})
		return time.Since(began).Seconds()
	}
	var inPlace, apart []float64
	for range 31 {
		inPlace, apart = append(inPlace, update(current, current)), append(apart, update(spare, current))
		current, spare = spare, current
	}
	return median(apart) - median(inPlace)
}
