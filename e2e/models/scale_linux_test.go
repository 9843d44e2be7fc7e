package models_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/internal/observe"
)

// footprint returns the resident KiB and the open descriptors of a process.
func footprint(t *testing.T, pid int) (kib, descriptors int) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmRSS:")
	open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	if _, scanErr := fmt.Sscan(rest, &kib); scanErr != nil {
		t.Fatal(err, scanErr)
	}
	return kib, len(open)
}

func TestMemoryIsFlatOverTenThousandStepsAndFiftySaves(t *testing.T) {
	job := jobtest.Start(t, jobtest.Tiny(jobtest.Out(t), "model.layers=1", "model.width=4", "model.vocab=8", "model.context=2",
		"train.batch=2", "train.micro_batch=1", "mesh.workers=1", "checkpoint.every=200")...)
	pids := []int{job.PID(), job.Await("start").Workers[0].PID}
	job.Await("checkpoint", jobtest.From(2000))
	var early [2][2]int
	for i, pid := range pids {
		early[i][0], early[i][1] = footprint(t, pid)
	}
	job.Await("checkpoint", jobtest.From(12_000))
	for i, pid := range pids {
		if kib, open := footprint(t, pid); kib > early[i][0]*5/4+4096 || open > early[i][1]+10 {
			t.Errorf("process %d went from %d KiB and %d descriptors to %d and %d", i, early[i][0], early[i][1], kib, open)
		}
	}
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	median := func(steps []observe.Event) float64 {
		slices.SortFunc(steps, func(a, b observe.Event) int { return int(1e9 * (a.Seconds - b.Seconds)) })
		return steps[len(steps)/2].Seconds
	}
	steps := job.Exits(75).Events("step")
	t.Logf("a step takes %.1e s at first, and %.1e s at last", median(steps[1000:2000]), median(steps[11_000:12_000]))
}
