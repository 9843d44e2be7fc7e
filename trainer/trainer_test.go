package trainer_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"
)

// requireClose compares all that want has. A tolerance of zero asks for the same bits.
func requireClose(t rapid.TB, got, want outcome, tolerance float64) {
	t.Helper()
	for name, values := range want {
		if len(got[name]) != len(values) {
			t.Fatalf("%s has %d values, want %d", name, len(got[name]), len(values))
		}
		for i, w := range values {
			if !(math.Abs(got[name][i]-w) <= tolerance*(1+math.Abs(w))) {
				t.Fatalf("%s[%d] is %v, want %v", name, i, got[name][i], w)
			}
		}
	}
}

func TestEveryDataAndFSDPShapeGivesTheSameBits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tensor, batch := rapid.SampledFrom([]int{1, 2, 4}).Draw(t, "tensor"), rapid.IntRange(1, 9).Draw(t, "batch")
		job := slices.Concat(rapid.SampledFrom(architectures).Draw(t, "model"), []string{
			fmt.Sprint("mesh.tensor=", tensor), fmt.Sprint("train.batch=", batch),
			fmt.Sprint("train.micro_batch=", rapid.IntRange(1, batch).Draw(t, "micro_batch")),
			"optimizer.name=" + rapid.SampledFrom([]string{"adamw", "sgd"}).Draw(t, "optimizer"),
			"train.freeze=" + rapid.SampledFrom([]string{"", "", "*.1", "*,!*.2.mlp"}).Draw(t, "freeze"),
		})
		fsdp := rapid.IntRange(1, 8/tensor).Draw(t, "fsdp") // past 5, GPT-2's positions leave shards empty
		plan := must(newPlan(job, []string{
			fmt.Sprint("mesh.fsdp=", fsdp), fmt.Sprint("mesh.data=", rapid.IntRange(1, max(2, 8/tensor/fsdp)).Draw(t, "data")),
			fmt.Sprint("train.recompute=", rapid.Bool().Draw(t, "recompute")),
		}))
		plan.Overlap = rapid.Bool().Draw(t, "overlap")
		perHost := rapid.IntRange(0, plan.Mesh.Size()).Draw(t, "ranks of a host")
		requireClose(t, newRig(t, plan, perHost).run(3), run(t, must(newPlan(job)), 3), 0)
	})
}

// Micro-batches of 2, 2, 2 and 1 samples, and gradients both sharded and replicated in one norm.
func TestAnyMeshEqualsOneDeviceOnOneBatch(t *testing.T) {
	for _, model := range architectures {
		want := run(t, must(newPlan(model, []string{"train.micro_batch=7"})), 3)
		for _, mesh := range [][]string{{"mesh.fsdp=3"}, {"mesh.tensor=2", "mesh.data=2", "mesh.fsdp=2"}, {"mesh.tensor=4"}} {
			t.Run(fmt.Sprint(model, mesh), func(t *testing.T) { requireClose(t, run(t, must(newPlan(model, mesh)), 3), want, 2e-5) })
		}
	}
}

func TestFrozenParametersStayAndTheOthersGetTheirGradients(t *testing.T) {
	// One step of SGD leaves the gradient in the slot.
	plain := []string{"optimizer.name=sgd", "optimizer.clip=0"}
	for _, model := range architectures[:3] {
		start, free := run(t, must(newPlan(model, plain)), 0), run(t, must(newPlan(model, plain)), 1)
		for _, patterns := range []string{"*.[01]", "*,!*.2.mlp", "*.weight,!*[ln][no][_r][1m]*", "*t[eo]*.weight", "*,!*t[eo]*.weight"} {
			t.Run(fmt.Sprint(model, patterns), func(t *testing.T) {
				plan := must(newPlan(model, plain, []string{"train.freeze=" + patterns, "mesh.fsdp=2"}))
				got, later, want, squares := run(t, plan, 1), run(t, plan, 3), outcome{}, 0.0
				for _, param := range slices.Concat(plan.Model.Groups()...) {
					weights, slot := "/"+param.Name, "momentum_buffer/"+param.Name
					if !plan.Job.Train.Freeze.Match(param.Name) {
						want[weights], want[slot] = free[weights], free[slot]
						for i, value := range free[slot] {
							if len(param.Shape) > 1 {
								value -= plan.Job.Optimizer.WeightDecay * start[weights][i]
							}
							squares += value * value
						}
					} else if got[slot] != nil || !slices.Equal(got[weights], start[weights]) || !slices.Equal(later[weights], start[weights]) {
						t.Errorf("%s has changed, or has a slot", param.Name)
					}
				}
				requireClose(t, got, want, 1e-6)
				if norm := got["results"][1]; math.Abs(norm/math.Sqrt(squares)-1) > 1e-4 {
					t.Errorf("the norm is %v, want %v", norm, math.Sqrt(squares))
				}
			})
		}
	}
}

func TestValidationHasNoDropoutAndGivesUpTogether(t *testing.T) {
	with, without := run(t, must(newPlan()), 0), run(t, must(newPlan([]string{"model.dropout=0"})), 0)
	if loss := with["results"][0]; loss != without["results"][0] || math.Abs(loss-math.Log(19)) > 0.1 {
		t.Errorf("an untrained model has loss %v, and %v without dropout", loss, without["results"][0])
	}

	plan := must(newPlan([]string{"mesh.fsdp=2", "validation.samples=1e9"}))
	g := newRig(t, plan, 0)
	defer g.close()
	var asked atomic.Int64
	g.each(func(i int, r *rank) error {
		if _, done, err := r.Validate(r.current, r.held, func() bool { return i == 1 && asked.Add(1) == 3 }); done || err != nil {
			return fmt.Errorf("done is %v, with error %w", done, err)
		}
		_, err := r.step()
		return err
	})
	requireClose(t, run(t, must(newPlan()), 1), g.tensors(), 0)
}

func TestStepAllocatesNothing(t *testing.T) {
	const steps = 20
	for _, model := range architectures[:2] {
		g := newRig(t, must(newPlan(model, []string{"mesh.data=2", "mesh.fsdp=2", "mesh.tensor=2", "train.recompute=true", "train.freeze=*.1"})), 6)
		g.each(func(i int, r *rank) (err error) {
			step := func() { must(r.step()) }
			if i > 0 {
				for range steps + 1 {
					step()
				}
			} else if n := testing.AllocsPerRun(steps, step); n > 0 { // it counts all goroutines
				err = fmt.Errorf("%v allocations in a step of %v", n, model)
			}
			return err
		})
		g.close()
	}
}

func TestImpossiblePlansAreRefused(t *testing.T) {
	for want, settings := range map[string][]string{
		"mesh.tensor is 3, but it must divide the model's 4 heads": {"mesh.tensor=3"},
		"none of the vocabulary of 3":                              {"mesh.tensor=4", "model.vocab=3"},
		"none of the MLP's width of 6":                             {"mesh.tensor=4", "model.inner=6"},
		"the model's 3 key and value heads":                        {"mesh.tensor=2", "model.arch=llama", "model.heads=6", "model.kv_heads=3"},
		"h.3 matches no parameter":                                 {"train.freeze=transformer.h.2,transformer.h.3"},
		"leaves no parameter to train":                             {"train.freeze=*"},
		"want a pattern":                                           {"train.freeze=h.[0"},
		"make width / heads even":                                  {"model.arch=llama", "model.heads=8"},
		"the limit is 16777216 tokens":                             {"train.batch=1e6", "train.micro_batch=1e6", "model.context=17"},
		"are Llama's":                                              {"model.kv_heads=2"},
	} {
		if _, err := newPlan(settings); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
