//go:build torch

package convert_test

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/checkpoint/inspect"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
)

func python(t *testing.T, dir string, args ...string) {
	t.Helper()
	interpreter := os.Getenv("WAYPOST_PYTHON")
	if interpreter == "" {
		t.Fatal("set WAYPOST_PYTHON to a Python that has torch, transformers and safetensors")
	}
	interfaces, err := net.Interfaces()
	must(t, err)
	loopback := interfaces[slices.IndexFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagLoopback != 0 })]
	cmd := exec.CommandContext(t.Context(), interpreter, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "HF_HUB_OFFLINE=1", "GLOO_SOCKET_IFNAME="+loopback.Name)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", args, err, output)
	}
}

func peer(t *testing.T, args ...string) {
	t.Helper()
	python(t, "testdata", append([]string{"peer.py"}, args...)...)
}

func wantEqual(t *testing.T, a, b *convert.Source) {
	t.Helper()
	if report, err := inspect.Diff(t.Context(), a, b, inspect.DiffOptions{}); !report.Equal {
		t.Fatalf("got %+v (%v)", report, err)
	}
}

func TestPyTorchAndWeReadEachOther(t *testing.T) {
	work := t.TempDir()
	peer(t, "write", work)
	whole := open(t, filepath.Join(work, "whole.safetensors"))
	mesh := sharding.Mesh{{Name: "data", Size: 2}, {Name: "fsdp", Size: 5}} // uneven and empty shards
	imported := copyTo(t, open(t, filepath.Join(work, "sharded")), convert.CopyOptions{Mesh: mesh})
	wantEqual(t, imported, whole)
	peer(t, "read", imported.Info().URL)

	if _, err := convert.Open(t.Context(), filepath.Join(work, "dcp")); !errors.Is(err, convert.ErrPickle) {
		t.Errorf("got %v, want a refusal", err)
	}
	// The command that the refusal suggests works.
	_, err := convert.Open(t.Context(), filepath.Join(work, "pickle.pt"))
	if !errors.Is(err, convert.ErrPickle) {
		t.Fatalf("got %v, want a refusal", err)
	}
	python(t, work, "-c", strings.Split(err.Error(), "'")[1], "pickle.pt")
	wantEqual(t, open(t, filepath.Join(work, "model.safetensors")), whole)
}

func TestTransformersLoadsAnExport(t *testing.T) {
	work := t.TempDir()
	args := []string{"load_model", filepath.Join(work, "original")}
	peer(t, "make_model", args[1])

	// Shape the state as the trainer does.
	original := open(t, args[1])
	model, err := original.Load(t.Context(), nil, checkpoint.LoadOptions{})
	must(t, err)
	manager, err := checkpoint.NewManager(t.Context(), filepath.Join(work, "run"), checkpoint.Options{})
	must(t, err)
	state := map[string]any{"model": model, "optimizer": map[string]any{"m": random(tensor.F32, 3)}}
	run, err := manager.Save(t.Context(), 1, state, checkpoint.SaveOptions{Metadata: original.Metadata()})
	must(t, errors.Join(err, manager.Close()))
	source := copyTo(t, open(t, run.URL), convert.CopyOptions{Mesh: sharding.Mesh{{Name: "fsdp", Size: 3}}, Compress: true})

	for name, options := range map[string]convert.ExportOptions{
		"one": {}, "split": {FileSize: 20_000, Optimizer: true}, "bf16": {DType: tensor.BF16},
	} {
		done, err := convert.Export(t.Context(), source, filepath.Join(work, name), options)
		must(t, err)
		args = append(args, done.URL)
	}
	peer(t, args...)
}
