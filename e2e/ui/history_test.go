package ui_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/waypost/waypost/internal/history"
	"github.com/waypost/waypost/internal/jobtest"
)

// rolledBack makes an output whose job ran to step 30, lost that checkpoint, and then ran from step
// 10 to 20 at another rate. It returns the losses that count.
func rolledBack(t *testing.T) (out string, losses []float64) {
	out = jobtest.Out(t)
	first := jobtest.Run(t, 0, jobtest.Tiny(out, "train.steps=10")...)
	jobtest.Run(t, 0, jobtest.Tiny(out, "train.steps=30")...)
	jobtest.Run(t, 0, "ckpt", "rm", out+"@30")
	last := jobtest.Run(t, 0, jobtest.Tiny(out, "train.steps=20", "optimizer.lr=0.01")...)
	for _, e := range append(first.Events("step"), last.Events("step")...) {
		losses = append(losses, float64(float32(e.Loss)))
	}
	return out, losses
}

func TestARollbackReplacesTheHistory(t *testing.T) {
	t.Parallel()
	out, want := rolledBack(t)
	var got []float64
	for _, bucket := range historyOf(t, serve(t, out), "").Series["train/loss"] {
		got = append(got, bucket[2])
	}
	if files, _ := os.ReadDir(filepath.Join(out, history.Folder)); fmt.Sprint(got) != fmt.Sprint(want) || len(files) != 1 {
		t.Errorf("%d files hold the losses\n%v; want one, with\n%v", len(files), got, want)
	}
}

func TestAKilledJobLeavesItsHistory(t *testing.T) {
	t.Parallel()
	out := jobtest.Out(t)
	job := jobtest.Start(t, jobtest.Tiny(out, "checkpoint.every=50")...)
	job.Await("checkpoint")
	stored := serve(t, out)
	jobtest.Eventually(t, "steps are stored", func() bool { return historyOf(t, stored, "").Last > 0 })
	jobtest.Signal(t, job.PID(), syscall.SIGKILL)
	job.Wait()

	job = jobtest.Start(t, jobtest.Tiny(out)...)
	job.Await("step")
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	last := job.Exits(75).Last("preempted").Step
	if view := historyOf(t, stored, ""); view.First != 1 || view.Last != last || view.Time.FailureCount != 1 || view.Time.Failures <= 0 {
		t.Errorf("after step %d, the history has steps %d to %d and %+v", last, view.First, view.Last, view.Time)
	}
}

func TestNeitherThePortNorTheHistoryFailsAJob(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer taken.Close()
	out := t.TempDir()
	check(t, os.WriteFile(filepath.Join(out, history.Folder), nil, 0o666))
	job := jobtest.Run(t, 0, jobtest.Tiny(out, "train.steps=3", "--ui="+taken.Addr().String())...).Says("cannot listen", "cannot store the history")
	if first := job.Events()[0]; first.Kind != "start" || first.Dashboard == "" {
		t.Errorf("the first event is %s", first.Line)
	}
	if link := jobtest.Run(t, 0, jobtest.Tiny(jobtest.Out(t), "train.steps=1", "--ui=off")...).Last("start").Dashboard; link != "" {
		t.Errorf("--ui=off serves %s", link)
	}
}
