package gpt2

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
)

// rig is a model with weights, on one device.
type rig struct {
	groups  [][]model.Param
	stages  []model.Stage
	w, grad [][][]float32
	batch   model.Batch
}

func newRig(t testing.TB, cfg Config, samples int) *rig {
	m, err := New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	dev := device.New(0)
	r := &rig{groups: m.Groups(), stages: m.Plan(dev, model.Setup{Samples: samples}), batch: model.Batch{Samples: samples, Seed: 1, Step: 1}}
	for _, group := range r.groups {
		var w, grad [][]float32
		for i, p := range group {
			w, grad = append(w, dev.Alloc(p.Name, p.Size())), append(grad, dev.Alloc(p.Name, p.Size()))
			p.Fill(w[i], 1, 0)
		}
		r.w, r.grad = append(r.w, w), append(r.grad, grad)
	}
	if err := dev.Err(); err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range samples * (cfg.Context + 1) {
		r.batch.Tokens = append(r.batch.Tokens, random.Int32N(int32(cfg.Vocab)))
	}
	return r
}

func (r *rig) each(f func(p model.Param, w, grad []float32)) {
	for g, group := range r.groups {
		for i, p := range group {
			f(p, r.w[g][i], r.grad[g][i])
		}
	}
}

// roughen moves every weight far from its tame start, and dirties the gradients.
func (r *rig) roughen() *rig {
	r.each(func(p model.Param, w, grad []float32) {
		p.Std = 0.25
		p.Fill(w, 2, 0)
		model.Param{Mean: float32(math.NaN())}.Fill(grad, 0, 0)
	})
	return r
}

func (r *rig) run() float64 {
	for _, s := range r.stages {
		s.Forward(&r.batch, r.w[s.Group])
	}
	if !r.batch.Eval {
		for _, s := range slices.Backward(r.stages) {
			s.Backward(&r.batch, r.w[s.Group], r.grad[s.Group])
		}
	}
	return r.batch.Loss
}

func (r *rig) gradients() []float32 { return slices.Concat(slices.Concat(r.grad...)...) }

// odd has no size that is a multiple of a vector's width.
var odd = Config{Layers: 2, Width: 21, Heads: 3, Context: 37, Vocab: 53, Positions: 40, Inner: 45}

func withDropout(c Config) Config {
	c.Dropout = Dropout{0.1, 0.2, 0.3}
	return c
}

func TestLossAndGradientsMatchFloat64(t *testing.T) {
	for _, c := range []struct {
		Config
		samples int
	}{
		{odd, 2},
		{Config{Layers: 1, Width: 32, Heads: 2, Context: 64, Vocab: 32}, 1},
		{Config{Layers: 1, Width: 6, Heads: 1, Context: 5, Vocab: 7}, 110}, // two chunks of logits
		{Config{Layers: 1, Width: 3, Heads: 3, Context: 1, Vocab: 2}, 1},
	} {
		r := newRig(t, c.Config, c.samples).roughen()
		loss, weights := r.run(), map[string][]float64{}
		r.each(func(p model.Param, w, _ []float32) {
			for _, v := range w {
				weights[p.Name] = append(weights[p.Name], float64(v))
			}
		})
		reference := func() float64 { return referenceLoss(c.withDefaults(), weights, r.batch.Tokens) }
		if want := reference(); !(math.Abs(loss-want) <= 1e-6*want) {
			t.Errorf("%+v: loss %v, want %v", c, loss, want)
		}
		// Each tensor's gradient is checked along a random direction.
		r.each(func(p model.Param, w, grad []float32) {
			const h = 1e-6
			direction := make([]float32, len(w))
			model.Param{Name: p.Name, Std: 1}.Fill(direction, 3, 0)
			at := func(step float64) float64 {
				for i, v := range w {
					weights[p.Name][i] = float64(v) + step*float64(direction[i])
				}
				return reference()
			}
			want, got := (at(h)-at(-h))/(2*h), 0.0
			for i, g := range grad {
				got += float64(g) * float64(direction[i])
				weights[p.Name][i] = float64(w[i])
			}
			if !(math.Abs(got-want) <= 3e-5*math.Sqrt(device.SumSquares(grad))+1e-6) {
				t.Errorf("%+v: %s has slope %v, want %v", c, p.Name, got, want)
			}
		})
	}
}

func TestGradientsWithDropoutMatchDifferences(t *testing.T) {
	r := newRig(t, withDropout(odd), 2).roughen()
	r.run()
	r.each(func(p model.Param, w, grad []float32) {
		// A step along the gradient changes the loss at the rate of its norm.
		const h = 0.01
		start, direction, norm := slices.Clone(w), slices.Clone(grad), math.Sqrt(device.SumSquares(grad))
		at := func(step float64) float64 {
			for i := range w {
				w[i] = start[i] + float32(step/norm)*direction[i]
			}
			return r.run()
		}
		if slope := (at(h) - at(-h)) / (2 * h); !(math.Abs(slope-norm) <= 2e-3*norm) {
			t.Errorf("%s: the loss has slope %v, the gradient norm %v", p.Name, slope, norm)
		}
		at(0)
	})
}

func TestDropoutFollowsSeedStepAndSample(t *testing.T) {
	r := newRig(t, withDropout(odd), 3).roughen()
	whole, all := r.run(), r.batch
	var apart float64
	for s := range 3 {
		r.batch.Samples, r.batch.First, r.batch.Tokens = 1, int64(s), all.Tokens[s*(odd.Context+1):]
		apart += r.run()
	}
	if math.Abs(whole-apart) > 1e-9 {
		t.Errorf("loss %v in one micro-batch, %v in three", whole, apart)
	}
	for name, field := range map[string]func(){
		"seed": func() { r.batch.Seed++ }, "step": func() { r.batch.Step++ }, "first": func() { r.batch.First++ },
	} {
		r.batch = all
		if field(); r.run() == whole {
			t.Errorf("dropout ignores the %s", name)
		}
	}
	r.batch = all
	r.batch.Eval = true
	if got, want := r.run(), newRig(t, odd, 3).roughen().run(); got != want {
		t.Errorf("evaluation loss %v, want %v as without dropout", got, want)
	}
}

func TestShortBatchIgnoresEarlierPasses(t *testing.T) {
	used, fresh := newRig(t, withDropout(odd), 3), newRig(t, withDropout(odd), 2).roughen()
	used.each(func(_ model.Param, w, _ []float32) { w[0] = float32(math.NaN()) })
	if loss := used.run(); !math.IsNaN(loss) {
		t.Errorf("NaN weights gave loss %v", loss)
	}
	used.roughen().batch = fresh.batch
	if used.run() != fresh.run() || !slices.Equal(used.gradients(), fresh.gradients()) {
		t.Error("a short batch differs from the same batch on a plan of its size")
	}
}

func TestPassAllocatesNothing(t *testing.T) {
	r := newRig(t, withDropout(odd), 2)
	if n := testing.AllocsPerRun(5, func() { r.run() }); n != 0 {
		t.Errorf("%v allocations in a pass", n)
	}
}

func TestDryRunCountsLikeARealPlan(t *testing.T) {
	used := func(dev *device.Device, context int) int64 {
		m, err := New(Config{Layers: 2, Width: 16, Heads: 2, Context: context, Vocab: 16})
		if err != nil {
			t.Fatal(err)
		}
		m.Plan(dev, model.Setup{Samples: 1})
		return dev.Used()
	}
	if dry, actual := used(device.DryRun(0), 64), used(device.New(0), 64); dry != actual {
		t.Errorf("a dry run counts %d bytes, a real one %d", dry, actual)
	}
	if short, long := used(device.DryRun(0), 1<<15), used(device.DryRun(0), 1<<16); long > 2*short {
		t.Errorf("twice the context takes %d bytes instead of %d", long, short)
	}
}

func TestPrintDigest(t *testing.T) {
	r := newRig(t, withDropout(Config{Layers: 2, Width: 70, Heads: 2, Context: 75, Vocab: 101}), 7).roughen()
	loss, hash := r.run(), sha256.New()
	if err := binary.Write(hash, binary.LittleEndian, r.gradients()); err != nil || math.IsNaN(loss) {
		t.Fatal(loss, err)
	}
	t.Logf("%s digest %v %x", device.Kernels(), loss, hash.Sum(nil))
}

func TestEveryKernelSet(t *testing.T) {
	digests := map[string]string{}
	for _, name := range device.SupportedKernels() {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=PrintDigest|WithDropout|AllocatesNothing|ShortBatch")
		cmd.Env = append(os.Environ(), "WAYPOST_KERNELS="+name)
		out, err := cmd.CombinedOutput()
		_, digest, found := strings.Cut(string(out), name+" digest ")
		if err != nil || !found {
			t.Fatalf("%s: %v\n%s", name, err, out)
		}
		digests[name], _, _ = strings.Cut(digest, "\n")
	}
	if wide, ok := digests["avx512"]; ok && wide != digests["avx2"] {
		t.Errorf("AVX2 and AVX-512 differ: %v", digests)
	}
}

// BenchmarkPass times one forward and backward pass on one core. FLOPs count the
// matrix products and the causal half of attention, without recomputation.
func BenchmarkPass(b *testing.B) {
	for _, c := range []struct {
		name string
		Config
		samples int
	}{
		{"small", Config{Layers: 4, Width: 128, Heads: 4, Context: 128, Vocab: 256}, 8},
		{"dropout", Config{Layers: 4, Width: 128, Heads: 4, Context: 128, Vocab: 256, Dropout: Dropout{0.1, 0.1, 0.1}}, 8},
		{"medium", Config{Layers: 6, Width: 384, Heads: 6, Context: 256, Vocab: 256}, 4},
		{"124M", Config{Layers: 12, Width: 768, Heads: 12, Context: 1024, Vocab: 50257}, 1},
	} {
		b.Run(c.name, func(b *testing.B) {
			r := newRig(b, c.Config, c.samples)
			r.run()
			for b.Loop() {
				r.run()
			}
			tokens := float64(b.N*c.samples*c.Context) / b.Elapsed().Seconds()
			b.ReportMetric(tokens, "tokens/s")
			b.ReportMetric(tokens*float64(6*c.Width*(c.Layers*(12*c.Width+c.Context)+c.Vocab))/1e9, "GFLOP/s")
		})
	}
}
