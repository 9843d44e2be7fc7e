package slurm

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/waypost/waypost/internal/exitcode"
	"github.com/waypost/waypost/launch"
)

const (
	firstPoll = 250 * time.Millisecond
	lastPoll  = 30 * time.Second
	// outage is how long the controller may fail to answer.
	outage = 5 * time.Minute
)

var (
	endPattern  = regexp.MustCompile(`(?m)^\s+JobState=(COMPLETED|FAILED|CANCELLED|TIMEOUT|NODE_FAIL|PREEMPTED|OUT_OF_MEMORY|BOOT_FAIL|DEADLINE) `)
	codePattern = regexp.MustCompile(`(?m)^\s+Requeue=.* ExitCode=(\d+):`)
)

// Wait follows a job through its requeues, and returns its last state and an agent's exit code for it.
func Wait(ctx context.Context, id string) (state string, code int, err error) {
	answered := time.Now()
	for pause := firstPoll; ; pause = min(pause+pause/4, lastPoll) {
		description, err := launch.Call(ctx, nil, "scontrol", "show", "job", id)
		if err == nil {
			answered = time.Now()
		} else if time.Since(answered) > outage {
			return "", 0, fmt.Errorf("wait for job %s: %w", id, err)
		}
		if end := endPattern.FindStringSubmatch(description); end != nil {
			return end[1], exitCode(end[1], description), nil
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return "", 0, context.Cause(ctx)
		}
	}
}

func exitCode(state, description string) int {
	if state == "COMPLETED" {
		return exitcode.Done
	}
	if match := codePattern.FindStringSubmatch(description); match != nil && state != "CANCELLED" {
		if code, _ := strconv.Atoi(match[1]); code == exitcode.Usage || code == exitcode.Preempted {
			return code
		}
	}
	return exitcode.Failed
}
