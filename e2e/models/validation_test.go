package models_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/internal/observe"
)

func TestKeepBestFollowsTheValidationLoss(t *testing.T) {
	// The texts share their letters and not their order, so the validation loss falls and then rises.
	job := []string{
		"data.format=text", "--data=" + write(t, "train.txt", strings.Repeat("abcd", 100)),
		"validation.files=" + write(t, "held.txt", strings.Repeat("dcba", 50)), "validation.every=25",
		"optimizer.lr=0.02", "train.steps=62", "checkpoint.every=10", "checkpoint.keep=1", "checkpoint.keep_best=1",
	}
	out := jobtest.Out(t)
	events := jobtest.Run(t, 0, tiny(out, job, "mesh.fsdp=3")...).Events("validation")
	var steps []int64
	best := events[0]
	for _, e := range events {
		if steps = append(steps, e.Step); e.Step%10 == 0 && e.Loss < best.Loss {
			best = e
		}
	}
	if !slices.Equal(steps, []int64{10, 20, 25, 30, 40, 50, 60, 62}) {
		t.Errorf("validated after the steps %v", steps)
	}
	infos, err := checkpoint.List(t.Context(), out)
	if err != nil || len(infos) != 2 || infos[0].Step != best.Step || float64(infos[0].Metrics["val_loss"]) != best.Loss || best.Step > 40 {
		t.Errorf("the best validation is %s, and the checkpoints are %+v (%v)", best.Line, infos, err)
	}

	alone := jobtest.Run(t, 0, tiny(jobtest.Out(t), job, "mesh.data=1")...).Events("validation")
	if !slices.EqualFunc(alone, events, func(a, b observe.Event) bool { return a.Loss == b.Loss }) {
		t.Error("the validation losses depend on the mesh")
	}
	jobtest.Undisturbed(t, out, 62, append(job, "validation.every=0")...)
	if again := jobtest.Run(t, 0, tiny(out, job)...).Events("validation"); len(again) > 0 {
		t.Errorf("a finished job validated again: %s", again[0].Line)
	}
}

func TestNoticeAndKillDuringValidation(t *testing.T) {
	out, every := jobtest.Out(t), []string{"validation.every=3", "mesh.workers=2"}
	job := jobtest.Start(t, tiny(out, every, "validation.samples=1e9")...) // hours of it
	start := job.Await("start")
	job.Await("step", jobtest.From(3))
	jobtest.Signal(t, start.Workers[1].PID, syscall.SIGKILL)
	start = job.Await("start")
	jobtest.Signal(t, start.Workers[0].PID, syscall.SIGTERM)
	if step := job.Exits(75).Last("preempted").Step; step > 3 || len(job.Events("validation")) > 0 {
		t.Errorf("preempted at step %d, after %d validations", step, len(job.Events("validation")))
	}
	if made := jobtest.Run(t, 0, tiny(out, every, "train.steps=4")...).Events("validation"); len(made) != 2 || made[0].Step != 3 {
		t.Errorf("the resumed job made the validations %v", made)
	}
	jobtest.Undisturbed(t, out, 4)
}
