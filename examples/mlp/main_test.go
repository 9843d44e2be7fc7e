package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

// The tests' "waypost" is this program.
func TestMain(m *testing.M) { jobtest.MainOf(m, main) }

func train(out string, settings ...string) []string {
	args := []string{"train", "--json", "--out", out, "--set=timeouts.heartbeat=1m"}
	for _, setting := range settings {
		args = append(args, "--set="+setting)
	}
	return args
}

func TestLearnsExportsAndFineTunes(t *testing.T) {
	out := jobtest.Out(t)
	learnt := jobtest.Run(t, 0, train(out)...).Last("validation")
	if learnt.Step != 600 || !(learnt.Loss < 0.05) {
		t.Errorf("the last validation is %s", learnt.Line)
	}
	export := filepath.Join(t.TempDir(), "export")
	jobtest.Run(t, 0, "ckpt", "export", out, export)
	if _, err := os.Stat(filepath.Join(export, "model.safetensors")); err != nil {
		t.Error(err)
	}
	for _, init := range []string{out, export} {
		tuned := jobtest.Run(t, 0, train(jobtest.Out(t), "model.init="+init, "train.freeze=hidden", "train.steps=1", "optimizer.lr=0")...)
		if got := tuned.Last("validation").Loss; got != learnt.Loss {
			t.Errorf("from %s the loss is %v, want %v", init, got, learnt.Loss)
		}
	}
	jobtest.Run(t, 2, train(jobtest.Out(t), "model.init="+out, "model.width=8")...).Says("the model calls for [3 8]")
	jobtest.Run(t, 2, train(jobtest.Out(t), "mesh.tensor=2")...).Says("no rules for splitting")
	jobtest.Run(t, 2, train(jobtest.Out(t), "data.format=synthetic")...).Says("not model.context + 1 tokens")
}

func TestKilledAndPreemptedEndsWithTheSameBits(t *testing.T) {
	out, straight := jobtest.Out(t), jobtest.Out(t)
	with := func(out string, settings ...string) []string {
		return train(out, append(settings, "model.dropout=0.1", "optimizer.schedule=constant", "train.batch=100")...)
	}
	job := jobtest.Start(t, with(out, "train.steps=1e9", "mesh.data=1", "mesh.fsdp=5")...)
	start := job.Await("start")
	job.Await("step", jobtest.From(3))
	jobtest.Signal(t, start.Workers[0].PID, syscall.SIGKILL)
	job.Await("start")
	job.Await("step")
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	steps := fmt.Sprint("train.steps=", job.Exits(75).Last("preempted").Step+110) // into another epoch

	jobtest.Run(t, 0, with(out, steps, "mesh.data=3")...)
	jobtest.Run(t, 0, with(straight, steps, "mesh.data=1")...)
	jobtest.Run(t, 0, "ckpt", "diff", straight, out)
}

func TestDrill(t *testing.T) {
	jobtest.Run(t, 0, "drill", "--seed=1", "--scenario=kill-worker,resize,corrupt-latest", "--set=timeouts.heartbeat=1m")
}
