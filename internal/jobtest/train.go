package jobtest

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// tiny is a job that trains until it is stopped, with dropout, uneven shards, a short last
// micro-batch and no size that is a multiple of a vector. Its schedule does not depend on its
// length, so it can be given an end later.
var tiny = []string{
	"model.layers=2", "model.width=18", "model.heads=2", "model.context=7", "model.vocab=131", "model.dropout=0.1",
	"data.format=synthetic", "train.steps=1e9", "train.batch=9", "train.micro_batch=2",
	"optimizer.schedule=constant", "optimizer.warmup=3", "checkpoint.every=0", "timeouts.heartbeat=1m",
}

// Tiny returns the arguments that train a tiny, endless job. Each change is a setting like
// "mesh.fsdp=2", or a flag like "--nodes=2".
func Tiny(out string, changes ...string) []string {
	args := []string{"train", "--json", "--out", out}
	for _, change := range slices.Concat(tiny, changes) {
		if !strings.HasPrefix(change, "--") {
			args = append(args, "--set")
		}
		args = append(args, change)
	}
	return args
}

// Out returns the path of an output that does not exist yet.
func Out(t testing.TB) string { return filepath.Join(t.TempDir(), "run") }

// Undisturbed requires the latest checkpoint in out to have the bits of Tiny run straight to a step
// on one device.
func Undisturbed(t testing.TB, out string, step int64, changes ...string) {
	t.Helper()
	straight := Out(t)
	Run(t, 0, Tiny(straight, append(slices.Clone(changes), "mesh.data=1", "mesh.fsdp=1", fmt.Sprint("train.steps=", step))...)...)
	Run(t, 0, "ckpt", "diff", straight, out)
}
