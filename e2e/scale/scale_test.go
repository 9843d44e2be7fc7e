//go:build linux && !race

// Package scale_test runs a job as wide as a pod on one machine.
package scale_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/waypost/waypost/internal/jobtest"
)

func TestMain(m *testing.M) { jobtest.Main(m) }

const limit = 3_000_000_000

func train(t *testing.T, out string, devices, workers, steps int) *jobtest.Job {
	args := []string{"train", "--json", "--out", out}
	for _, setting := range []string{
		"data.format=synthetic", "train.batch=128", "train.micro_batch=1", "optimizer.schedule=constant", "checkpoint.every=1", "timeouts.heartbeat=1m",
		"mesh.data=1", fmt.Sprint("mesh.fsdp=", devices), fmt.Sprint("mesh.workers=", workers), fmt.Sprint("train.steps=", steps),
	} {
		args = append(args, "--set", setting)
	}
	return jobtest.Start(t, args...)
}

var pssLine = regexp.MustCompile(`(?m)^(Pss|Pss_Shmem):\s+(\d+) kB`)

// footprint returns the proportional set size of a process and its children, and their number. Shared
// memory counts in full, whether or not its pages are mapped.
func footprint(agent int) (bytes int64, processes int) {
	pids := []string{fmt.Sprint(agent)}
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", agent))
	for _, thread := range threads {
		children, _ := os.ReadFile(thread) // here and below, what has ended counts as nothing
		pids = append(pids, strings.Fields(string(children))...)
	}
	sums, segments := map[string]int64{}, map[uint64]int64{}
	for _, pid := range pids {
		rollup, _ := os.ReadFile("/proc/" + pid + "/smaps_rollup")
		for _, match := range pssLine.FindAllStringSubmatch(string(rollup), -1) {
			kB, _ := strconv.ParseInt(match[2], 10, 64)
			sums[match[1]] += kB << 10
		}
		files, _ := filepath.Glob("/proc/" + pid + "/fd/*")
		for _, file := range files {
			var stat syscall.Stat_t
			if name, _ := os.Readlink(file); strings.HasPrefix(name, "/memfd:") && syscall.Stat(file, &stat) == nil {
				segments[stat.Ino] = stat.Blocks * 512
			}
		}
	}
	var shared int64
	for _, size := range segments {
		shared += size
	}
	return sums["Pss"] + max(0, shared-sums["Pss_Shmem"]), len(pids)
}

func Test128DevicesTrainSaveAndRestoreOn8(t *testing.T) {
	out := jobtest.Out(t)
	wide := train(t, out, 128, 16, 2)
	var peak int64
	var most int
	jobtest.Eventually(t, "the job ends", func() bool {
		bytes, processes := footprint(wide.PID())
		peak, most = max(peak, bytes), max(most, processes)
		time.Sleep(50 * time.Millisecond)
		return len(wide.Events("done", "failed")) > 0 || syscall.Kill(wide.PID(), 0) != nil
	})
	workers := wide.Exits(0).Last("start").Workers
	t.Logf("peak memory: %.2f GB in %d processes", float64(peak)/1e9, most)
	if len(workers) != 16 || len(workers[15].Devices) != 8 || most != 17 || peak == 0 || peak > limit {
		t.Errorf("want 16 workers of 8 devices and an agent within %d bytes; got %v, and %d processes with %d bytes", limit, workers, most, peak)
	}

	if start := train(t, out, 8, 2, 3).Exits(0).Last("start"); start.Step != 2 {
		t.Errorf("8 devices began with %s", start.Line)
	}
	straight := jobtest.Out(t)
	train(t, straight, 2, 2, 3).Exits(0)
	jobtest.Run(t, 0, "ckpt", "diff", straight, out)
}
