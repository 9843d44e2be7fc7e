package ui_test

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/internal/trace"
)

// readProfile returns the report in a line, after checking that each rank's process in the trace has
// each of its steps and every kind of work.
func readProfile(t *testing.T, line string, ranks int) trace.Report {
	t.Helper()
	var result struct {
		Path   string
		Report trace.Report
	}
	check(t, json.Unmarshal([]byte(line), &result))
	text, err := os.ReadFile(result.Path)
	check(t, err)
	var file struct {
		TraceEvents []struct {
			PID     int
			Cat     string
			Ts, Dur float64
		}
	}
	check(t, json.Unmarshal(text, &file))
	counts, starts, ends := map[int]map[string]int64{}, []float64{}, []float64{}
	for _, e := range file.TraceEvents {
		if counts[e.PID] == nil {
			counts[e.PID] = map[string]int64{}
		}
		if counts[e.PID][e.Cat]++; e.Cat == "step" && counts[e.PID][e.Cat] == 1 {
			starts, ends = append(starts, e.Ts), append(ends, e.Ts+e.Dur)
		}
	}
	if got := slices.Sorted(maps.Keys(counts)); len(got) != ranks || slices.Max(starts) > slices.Min(ends) {
		t.Fatalf("the trace has the processes %v, whose first step runs from %v to %v", got, starts, ends)
	}
	for rank, count := range counts {
		if count["step"] != result.Report.Last-result.Report.First+1 || count["data"]*count["forward"]*count["backward"]*count["collective"]*count["optimizer"] == 0 {
			t.Errorf("rank %d has %v for the steps %d to %d", rank, count, result.Report.First, result.Report.Last)
		}
	}
	return result.Report
}

func TestAProfileNamesTheSlowRank(t *testing.T) {
	job := jobtest.Start(t, jobtest.Tiny(jobtest.Out(t), "--job=slowed", "mesh.data=3", "mesh.workers=3",
		"model.width=128", "model.context=128", "train.batch=12", "train.micro_batch=4")...)
	victim := job.Await("start").Workers[1]
	job.Await("step")
	go func(ctx context.Context) { // the kill of the job, when the test ends, reaches a stopped worker too
		for ctx.Err() == nil {
			_ = syscall.Kill(victim.PID, syscall.SIGSTOP)
			time.Sleep(100 * time.Millisecond)
			_ = syscall.Kill(victim.PID, syscall.SIGCONT)
			time.Sleep(time.Millisecond)
		}
	}(t.Context())
	report := readProfile(t, jobtest.Run(t, 0, "profile", "--job=slowed", "--steps=6", "--json", "--output", filepath.Join(t.TempDir(), "trace.json")).Stdout(), 3)
	if report.Last-report.First != 5 || !slices.ContainsFunc(report.Findings, func(f trace.Finding) bool { return f.Kind == "slow_rank" && *f.Rank == victim.Rank }) {
		t.Errorf("rank %d was slowed, and the report is\n%s", victim.Rank, report)
	}
}

func TestAShortProfileHasAStepOfEveryHost(t *testing.T) {
	t.Parallel()
	c, out := startCluster(t), jobtest.Out(t)
	args := jobtest.Tiny(out, append(c.flags, "--nodes=2", "mesh.fsdp=2")...)
	for _, host := range []*jobtest.Job{jobtest.Start(t, args...), jobtest.Start(t, args...)} {
		host.Await("step")
	}
	for range 2 {
		readProfile(t, jobtest.Run(t, 0, append([]string{"profile", "--duration=1ns", "--json", "--output", filepath.Join(t.TempDir(), "trace.json")}, c.flags...)...).Stdout(), 4)
	}
}

func TestTrainProfilesAJobShorterThanTheCapture(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "trace.json")
	job := jobtest.Run(t, 0, jobtest.Tiny(jobtest.Out(t), "train.steps=4", "checkpoint.every=1", "--profile="+path)...)
	if report := readProfile(t, job.Last("profile").Line, 2); report.First != 1 || report.Last != 4 {
		t.Errorf("the report is\n%s", report)
	}
	if text, _ := os.ReadFile(path); !strings.Contains(string(text), `"cat":"checkpoint"`) {
		t.Error("the trace has no checkpoint span")
	}
}
