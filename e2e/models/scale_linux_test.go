package models_test

import (
	"fmt"
	"io"
	"net/http"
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

// liveHeap returns the bytes in use in an agent after a collection. Its resident size says less: that
// swings by tens of megabytes as the job's history is merged and written.
func liveHeap(t *testing.T, dashboard string) (bytes int) {
	response, err := http.Get(dashboard + "debug/pprof/heap?gc=1&debug=1")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	_, rest, _ := strings.Cut(string(text), "# HeapAlloc =")
	if _, scanErr := fmt.Sscan(rest, &bytes); scanErr != nil {
		t.Fatal(response.Status, err, scanErr)
	}
	return bytes
}

func TestMemoryIsFlatOverTenThousandStepsAndFiftySaves(t *testing.T) {
	job := jobtest.Start(t, jobtest.Tiny(jobtest.Out(t), "model.layers=1", "model.width=4", "model.vocab=8", "model.context=2",
		"train.batch=2", "train.micro_batch=1", "mesh.workers=1", "checkpoint.every=200", "--ui-steer")...)
	start := job.Await("start")
	job.Await("checkpoint", jobtest.From(2000))
	heap := liveHeap(t, start.Dashboard)
	_, agentOpen := footprint(t, job.PID())
	workerKiB, workerOpen := footprint(t, start.Workers[0].PID)

	job.Await("checkpoint", jobtest.From(job.Last("step").Step+10_000))
	if kib, open := footprint(t, start.Workers[0].PID); kib > workerKiB*5/4+4096 || open > workerOpen+10 {
		t.Errorf("the worker went from %d KiB and %d descriptors to %d and %d", workerKiB, workerOpen, kib, open)
	}
	// A save or a write of the history may be under way, but a leak never falls back.
	jobtest.Eventually(t, fmt.Sprintf("the agent is back at %d bytes and %d descriptors", heap, agentOpen), func() bool {
		_, open := footprint(t, job.PID())
		return open <= agentOpen+2 && liveHeap(t, start.Dashboard) <= heap+2<<20
	})
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	median := func(steps []observe.Event) float64 {
		slices.SortFunc(steps, func(a, b observe.Event) int { return int(1e9 * (a.Seconds - b.Seconds)) })
		return steps[len(steps)/2].Seconds
	}
	steps := job.Exits(75).Events("step")
	t.Logf("a step takes %.1e s at first, and %.1e s at last", median(steps[1000:2000]), median(steps[11_000:12_000]))
}
