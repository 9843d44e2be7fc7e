package trainer_test

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer"
	"github.com/waypost/waypost/trainer/model"
)

var deep = []string{"model.layers=24", "model.width=256", "model.heads=8", "model.inner=1024", "model.vocab=256", "model.context=64", "train.batch=16"}

func TestFSDPHoldsAQuarterOfTheStateAndTheLayersInUse(t *testing.T) {
	plan := must(newPlan(deep, []string{"mesh.fsdp=4"}))
	size := func(params []model.Param) (bytes int64) {
		for _, p := range params {
			bytes += 4 * int64(p.Size())
		}
		return bytes
	}
	groups := plan.Model.Groups()
	// Weights, gradients and two slots; then the weights and gradients of group 0 and of one layer.
	want := 4*size(slices.Concat(groups...))/4 + 2*size(groups[0]) + 2*size(groups[1])
	activations := device.DryRun(0)
	plan.Model.Plan(activations, model.Setup{Samples: 2})
	for rank := range 4 {
		if got := plan.Memory(rank).Used() - activations.Used(); got != want {
			t.Errorf("rank %d is charged %d bytes, want %d", rank, got, want)
		}
		if got := int64(4*plan.StateSize(rank) + plan.SharedBytes()); got < want || got > want+8192 {
			t.Errorf("rank %d takes %d bytes, want %d", rank, got, want)
		}
	}
}

func TestSavingsOfRecomputingAndFreezing(t *testing.T) {
	for _, model := range architectures[:2] {
		usage := func(settings ...string) trainer.Usage {
			return must(newPlan(model, deep, settings)).Report().Devices[0].Usage
		}
		plain := usage()
		if got := usage("train.recompute=true").Activations; got > plain.Activations/5 {
			t.Errorf("recomputing keeps %d of %d bytes", got, plain.Activations)
		}
		if got := usage("train.freeze=*,!*.23"); got.Optimizer > plain.Optimizer/24 || got.Gradients > plain.Gradients/24 {
			t.Errorf("one trained layer of 24 takes %+v, and all %+v", got, plain)
		}
		if short, long := usage("model.context=32768"), usage("model.context=65536"); long.Activations > 2*short.Activations {
			t.Errorf("twice the context takes %d bytes instead of %d", long.Activations, short.Activations)
		}
	}
}

func drawMesh(t *rapid.T) []string {
	return slices.Concat(rapid.SampledFrom(architectures).Draw(t, "model"), []string{
		fmt.Sprint("mesh.data=", rapid.IntRange(1, 3).Draw(t, "data")), fmt.Sprint("mesh.fsdp=", rapid.IntRange(1, 12).Draw(t, "fsdp")),
		fmt.Sprint("mesh.tensor=", rapid.SampledFrom([]int{1, 2, 4}).Draw(t, "tensor")), fmt.Sprint("train.recompute=", rapid.Bool().Draw(t, "recompute")),
	})
}

func TestReportAgreesWithEveryRanksAccount(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		plan := must(newPlan(drawMesh(t)))
		counts := map[int64]int{}
		for _, devices := range plan.Report().Devices {
			counts[devices.Total] += devices.Count
		}
		for rank := range plan.Mesh.Size() {
			used := plan.Memory(rank).Used()
			if counts[used]--; counts[used] < 0 || used > plan.Memory(0).Used() {
				t.Fatalf("rank %d takes %d bytes; the report has %+v", rank, used, plan.Report().Devices)
			}
		}
	})
}

func TestModelsSumAsMuchAsTheySay(t *testing.T) {
	for _, architecture := range architectures {
		for _, recompute := range []bool{false, true} {
			m, summed := must(newPlan(architecture)).Model, int64(0)
			setup := model.Setup{Samples: 2, Recompute: recompute, Tensor: model.Axis{Size: 4, AllReduce: func(x []float32) { summed += int64(len(x)) }}}
			rules := must(m.(model.Splitter).Rules(4))
			tensors := func(group int) (all [][]float32) {
				for _, p := range m.Groups()[group] {
					boxes := model.Match(rules, p.Name).Boxes(p.Shape, setup.Tensor)
					all = append(all, make([]float32, len(boxes)*boxes[0].Elements()))
				}
				return all
			}
			stages, batch := m.Plan(device.New(0), setup), &model.Batch{Samples: 2, Tokens: make([]int32, 12)}
			for _, stage := range stages {
				stage.Forward(batch, tensors(stage.Group))
			}
			for _, stage := range slices.Backward(stages) {
				stage.Backward(batch, tensors(stage.Group), tensors(stage.Group))
			}
			if said := m.(model.Splitter).Summed(setup); said != summed {
				t.Errorf("%v sums %d elements and says %d", architecture, summed, said)
			}
		}
	}
}

func TestEverySuggestedSettingFits(t *testing.T) {
	kinds := map[string]bool{}
	for _, limit := range []string{"250MiB", "60MiB", "12MiB", "8MiB", "4MiB", "1MiB"} {
		job := slices.Concat(deep, []string{"mesh.data=3", "mesh.device_memory=" + limit})
		err := must(newPlan(job)).Fit()
		if _, ok := errors.AsType[*device.OutOfMemoryError](err); !ok {
			t.Fatalf("%s: got %v", limit, err)
		}
		_, mends, _ := strings.Cut(err.Error(), "; the job would fit with ")
		for mend := range strings.SplitSeq(mends, ", or with ") {
			if err := must(newPlan(job, strings.Split(mend, " and "))).Fit(); err != nil {
				t.Errorf("%s with %s: %v", limit, mend, err)
			}
			for setting := range strings.SplitSeq(mend, " and ") {
				kinds[strings.Split(setting, "=")[0]] = true
			}
		}
	}
	for _, key := range []string{"mesh.fsdp", "mesh.tensor", "train.recompute", "mesh.device_memory"} {
		if !kinds[key] {
			t.Errorf("%s was never suggested", key)
		}
	}
}

func TestPlanningThousandsOfDevicesTakesLittleMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	report := must(newPlan([]string{
		"model.arch=llama", "model.layers=80", "model.width=8192", "model.heads=64", "model.kv_heads=8", "model.inner=28672", "model.vocab=128256",
		"model.tie_head=false", "model.context=8192", "train.batch=4096", "mesh.data=8", "mesh.fsdp=1024", "mesh.tensor=8",
	})).Report()
	runtime.ReadMemStats(&after)
	if report.Parameters != 70_553_706_496 || report.Checkpoint != 12*report.Parameters {
		t.Errorf("Llama 3 70B has %d parameters and a checkpoint of %d bytes", report.Parameters, report.Checkpoint)
	}
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 100<<20 {
		t.Errorf("planning allocated %d bytes", allocated)
	}
}
