package models_test

import (
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/storage/gcstest"
)

func TestFrozenParametersAreClonedAndBindTheResume(t *testing.T) {
	bucket := gcstest.Start(t)
	var copies atomic.Int64
	bucket.Inject(func(r gcstest.Request) gcstest.Fault {
		if r.Kind == gcstest.Copy && strings.HasSuffix(r.Object, ".safetensors") {
			copies.Add(1)
		}
		return gcstest.Pass
	})
	out, frozen := bucket.URL("run"), []string{"train.freeze=[*, !transformer.h.1]", "checkpoint.every=2", "checkpoint.keep=0", "mesh.fsdp=2"}
	job := jobtest.Start(t, tiny(out, frozen)...)
	jobtest.Eventually(t, "a save clones a file", func() bool { return copies.Load() > 0 })
	job.Await("checkpoint", jobtest.From(10))
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	job.Exits(75)
	for names, code := range map[string]int{"w*": 0, "h.0.*": 0, "h.1.*": 1} {
		jobtest.Run(t, code, "ckpt", "diff", out+"@2", out, "--name", "model.transformer."+names)
	}
	if shown := jobtest.Run(t, 0, "ckpt", "show", "--json", out).Stdout(); strings.Contains(shown, "exp_avg.transformer.h.0") || !strings.Contains(shown, "exp_avg.transformer.h.1") {
		t.Errorf("the slots are not those of the trained parameters:\n%s", shown)
	}
	jobtest.Run(t, 2, tiny(out, frozen, "train.freeze=")...).Says("train.freeze was [* !transformer.h.1] and is now []")
}
