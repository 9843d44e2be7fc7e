package train_test

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/internal/jobtest"
)

// The runs in testdata are PyTorch's, in float64; make_reference.py records them.
func TestMatchesPyTorch(t *testing.T) {
	for _, name := range []string{"gpt2-adamw", "gpt2-sgd", "llama-adamw"} {
		for _, mesh := range []string{"data=1", "data=2", "data=1,fsdp=3", "data=1,tensor=2", "data=2,fsdp=2,tensor=2"} {
			t.Run(name+"/"+mesh, func(t *testing.T) { checkReference(t, filepath.Join("testdata", name), mesh) })
		}
	}
}

func checkReference(t *testing.T, folder, mesh string) {
	var want struct {
		Loss     []float64
		GradNorm []float64 `json:"grad_norm"`
	}
	text, err := os.ReadFile(filepath.Join(folder, "expected.json"))
	if err == nil {
		err = json.Unmarshal(text, &want)
	}
	if err != nil {
		t.Fatal(err)
	}
	out := jobtest.Out(t)
	args := []string{"train", filepath.Join(folder, "job.yaml"), "--out", out, "--json"}
	for axis := range strings.SplitSeq(mesh, ",") {
		args = append(args, "--set", "mesh."+axis)
	}
	steps := jobtest.Run(t, 0, args...).Events("step")
	if len(steps) != len(want.Loss) {
		t.Fatalf("%d steps, want %d", len(steps), len(want.Loss))
	}
	for i, step := range steps {
		if !(math.Abs(step.Loss-want.Loss[i]) <= 1e-4 && math.Abs(step.GradNorm/want.GradNorm[i]-1) <= 1e-3) {
			t.Errorf("step %d: loss %v and norm %v, want %v and %v", step.Step, step.Loss, step.GradNorm, want.Loss[i], want.GradNorm[i])
		}
	}
	got, worst := readTensors(t, out), 0.0
	for name, values := range readTensors(t, filepath.Join(folder, "final.safetensors")) {
		if len(got["model."+name]) != len(values) {
			t.Fatalf("%s has %d values, want %d", name, len(got["model."+name]), len(values))
		}
		for i, value := range values {
			worst = max(worst, math.Abs(float64(got["model."+name][i]-value)))
		}
	}
	if t.Logf("the weights are off by %.1e at most", worst); !(worst <= 1e-4) {
		t.Fail()
	}
}

func readTensors(t *testing.T, ref string) map[string][]float32 {
	t.Helper()
	source, err := convert.Open(t.Context(), ref)
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	tensors := map[string][]float32{}
	for i, name := range source.Tree().Names {
		size := 1
		for _, n := range source.Tree().Tensors[i].Shape {
			size *= n
		}
		tensors[name] = make([]float32, size)
		if err := source.Read(t.Context(), checkpoint.Slice{Name: name}, tensor.Bytes(tensors[name])); err != nil {
			t.Fatal(err)
		}
	}
	if len(tensors) == 0 {
		t.Fatalf("%s has no tensors", ref)
	}
	return tensors
}
