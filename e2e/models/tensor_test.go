package models_test

import (
	"fmt"
	"math"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

func TestTensorCheckpointRestoresOnOtherSizes(t *testing.T) {
	for name, model := range architectures {
		t.Run(name, func(t *testing.T) {
			out := jobtest.Out(t)
			jobtest.Run(t, 0, tiny(out, model, "mesh.tensor=2", "mesh.fsdp=2", "train.steps=3")...)
			// At a rate of zero the weights pass through each mesh unchanged, and the slots go on.
			for i, size := range []int{1, 4} {
				steps := fmt.Sprint("train.steps=", 4+i)
				jobtest.Run(t, 0, tiny(out, model, fmt.Sprint("mesh.tensor=", size), "optimizer.lr=0", steps)...)
				jobtest.Run(t, 0, "ckpt", "diff", "--model", out+"@3", out)
			}
			got := jobtest.Run(t, 0, tiny(out, model, "mesh.tensor=2", "optimizer.lr=0.01", "train.steps=9")...).Last("step")

			whole := jobtest.Out(t)
			jobtest.Run(t, 0, tiny(whole, model, "train.steps=3")...)
			jobtest.Run(t, 0, tiny(whole, model, "optimizer.lr=0", "train.steps=5")...)
			want := jobtest.Run(t, 0, tiny(whole, model, "optimizer.lr=0.01", "train.steps=9")...).Last("step")
			if !(math.Abs(got.Loss-want.Loss) < 1e-5) {
				t.Errorf("the loss is %v, and %v without splitting", got.Loss, want.Loss)
			}
			jobtest.Run(t, 0, "ckpt", "verify", out)
		})
	}
}

func TestSplitAndFrozenJobKeepsItsBitsThroughKillsAndMeshes(t *testing.T) {
	for name, model := range architectures {
		t.Run(name, func(t *testing.T) {
			out, model := jobtest.Out(t), append(model[:len(model):len(model)], "mesh.tensor=2", "train.freeze=*.0,*.1.mlp")
			job := jobtest.Start(t, tiny(out, model, "mesh.fsdp=2", "mesh.workers=3", "checkpoint.every=2", "train.recompute=true")...)
			start := job.Await("start")
			for victim := range 3 {
				job.Await("step", jobtest.From(start.Step+1+int64(victim)))
				jobtest.Signal(t, start.Workers[victim].PID, syscall.SIGKILL)
				if start = job.Await("start"); start.From != "memory" {
					t.Errorf("recovered from %s", start.From)
				}
			}
			job.Await("step")
			jobtest.Signal(t, job.PID(), syscall.SIGTERM)
			step := job.Exits(75).Last("preempted").Step + 3
			jobtest.Run(t, 0, tiny(out, model, "mesh.data=1", "mesh.fsdp=7", fmt.Sprint("train.steps=", step))...)
			jobtest.Undisturbed(t, out, step, model...)
		})
	}
}

func TestFineTuningFromEveryPrecision(t *testing.T) {
	for name, model := range architectures {
		t.Run(name, func(t *testing.T) {
			out := jobtest.Out(t)
			jobtest.Run(t, 0, tiny(out, model, "train.steps=2")...)
			for _, dtype := range []string{"f32", "bf16", "f16"} {
				folder, tuned, again := filepath.Join(t.TempDir(), "model"), jobtest.Out(t), filepath.Join(t.TempDir(), "model")
				jobtest.Run(t, 0, "ckpt", "export", out, folder, "--dtype", dtype)
				jobtest.Run(t, 0, tiny(tuned, model, "model.init="+folder, "optimizer.lr=0", "train.steps=1", "mesh.tensor=2", "mesh.fsdp=2",
					"train.freeze=*,!*.1.mlp.*_proj.weight")...) // even a step of zero can change the sign of a zero
				jobtest.Run(t, 0, "ckpt", "export", tuned, again, "--dtype", dtype)
				jobtest.Run(t, 0, "ckpt", "diff", folder, again)
			}
		})
	}
}
