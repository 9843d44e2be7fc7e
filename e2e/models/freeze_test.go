package models_test

import (
	"strings"
	"sync/atomic"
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
	out, frozen := bucket.URL("run"), []string{"train.freeze=[*, !transformer.h.1]", "checkpoint.every=2", "mesh.fsdp=2"}
	jobtest.Run(t, 0, tiny(out, frozen, "train.steps=2")...)
	jobtest.Run(t, 0, tiny(out, frozen, "train.steps=6")...)
	if copies.Load() == 0 {
		t.Error("no file was cloned")
	}
	jobtest.Run(t, 0, "ckpt", "diff", out+"@2", out, "--name", "model.transformer.h.0.*", "--name", "model.transformer.w*")
	jobtest.Run(t, 1, "ckpt", "diff", out+"@2", out, "--name", "model.transformer.h.1.*")
	if shown := jobtest.Run(t, 0, "ckpt", "show", "--json", out).Stdout(); strings.Contains(shown, "exp_avg.transformer.h.0") || !strings.Contains(shown, "exp_avg.transformer.h.1") {
		t.Errorf("the slots are not those of the trained parameters:\n%s", shown)
	}
	jobtest.Run(t, 2, tiny(out, frozen, "train.freeze=")...).Says("train.freeze was [* !transformer.h.1] and is now []")
}
