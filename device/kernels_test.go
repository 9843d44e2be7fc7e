package device

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/waypost/waypost/device/internal/kernel"
)

var nan = float32(math.NaN())

// operands makes a test's inputs. Their values depend on the seed alone; their
// alignment differs from one kernel set to the next, and NaN surrounds them.
type operands struct {
	random *rand.Rand
	margin int
	guards [][]float32
}

func (o *operands) dirty(n int) []float32 {
	all := slices.Repeat([]float32{nan}, o.margin+n+2*kernel.Lanes)
	o.guards = append(o.guards, all[:o.margin], all[o.margin+n:])
	return all[o.margin:][:n:n]
}

func (o *operands) normal(n int, scale float64) []float32 {
	x := o.dirty(n)
	for i := range x {
		x[i] = float32(o.random.NormFloat64() * scale)
	}
	return x
}

// matrix returns a matrix with gaps between its rows, of NaN if scale is NaN.
func (o *operands) matrix(rows, cols int, scale float64) Matrix {
	stride := cols + o.margin
	m := Matrix{o.dirty((rows-1)*stride + cols), rows, cols, stride}
	for i := range rows {
		for j := range cols {
			m.Row(i)[j] = float32(o.random.NormFloat64() * scale)
		}
		if i > 0 {
			o.guards = append(o.guards, m.Data[i*stride-o.margin:i*stride])
		}
	}
	return m
}

func flatten(ms ...Matrix) (x []float32) {
	for _, m := range ms {
		for i := range m.Rows {
			x = append(x, m.Row(i)...)
		}
	}
	return x
}

func eachSet(f func(i int)) {
	defer func(set *kernel.Set) { active = set }(active)
	for i, set := range kernel.Supported() {
		active = set
		f(i)
	}
}

// compareSets runs f with every kernel set. The assembly must stay within its
// operands, come within tolerance of the portable set, and give the same bits at
// every vector width. It returns the portable set's result.
func compareSets(t *rapid.T, tolerance float64, f func(*operands) []float32) []float32 {
	seed := rapid.Uint64().Draw(t, "seed")
	var results [][]float32
	eachSet(func(i int) {
		o := &operands{random: rand.New(rand.NewPCG(seed, 0)), margin: 1 + 2*i}
		got := f(o)
		results = append(results, got)
		if slices.ContainsFunc(slices.Concat(o.guards...), func(v float32) bool { return !math.IsNaN(float64(v)) }) {
			t.Fatalf("%s wrote outside its operands", active.Name)
		}
		requireClose(t, got, results[0], tolerance)
		if i > 1 && !slices.EqualFunc(got, results[1], func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) }) {
			t.Fatalf("%s and the set before it give different bits", active.Name)
		}
	})
	return results[0]
}

func requireClose[F float32 | float64](t rapid.TB, got []float32, want []F, tolerance float64) {
	t.Helper()
	for i, w := range want {
		if !(math.Abs(float64(got[i])-float64(w)) <= tolerance*(1+math.Abs(float64(w)))) {
			t.Fatalf("%s: element %d is %v, want %v", active.Name, i, got[i], w)
		}
	}
}

// length is mostly short, and now and then longer than one call to assembly.
func length(t *rapid.T) int {
	n := rapid.IntRange(0, 300).Draw(t, "n")
	if n%32 == 31 {
		n += pieceSize
	}
	return n
}

func TestElementwiseKernels(t *testing.T) {
	adamW := AdamWStep{LR: 0.1, Beta1: 0.9, Beta2: 0.95, Eps: 1e-8, WeightDecay: 0.1, Step: 3, GradScale: 0.5}
	for name, f := range map[string]func(out, in [][]float32){
		"Add":            func(out, in [][]float32) { Add(out[0], in[0], in[1]) },
		"Sum":            func(out, in [][]float32) { Sum(out[0], in[:1]); Sum(out[1], in[:2]); Sum(out[2], in) },
		"GELU":           func(out, in [][]float32) { GELU(out[0], in[0]) },
		"GELUBackward":   func(out, in [][]float32) { GELUBackward(out[0], in[1], in[0]) },
		"Scale":          func(out, in [][]float32) { copy(out[0], in[0]); Scale(out[0], 0.3) },
		"SwiGLU":         func(out, in [][]float32) { SwiGLU(out[0], in[0], in[1]) },
		"SwiGLUBackward": func(out, in [][]float32) { SwiGLUBackward(out[0], out[1], in[2], in[0], in[1]) },
		"AdamW":          func(out, in [][]float32) { AdamW(out[0], out[1], out[2], in[0], in[1], in[3], in[2], adamW) },
		"SGD":            func(out, in [][]float32) { SGD(out[0], out[1], in[0], in[1], in[2], SGDStep{0.1, 0.9, 0.1, 0.5}) },
	} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			n := length(t)
			cut := rapid.IntRange(0, n).Draw(t, "cut")
			compareSets(t, 2e-6, func(o *operands) []float32 {
				in := [][]float32{o.normal(n, 5), o.normal(n, 1), o.normal(n, 1), o.normal(n, 1)}
				for i, v := range in[3] {
					in[3][i] = v * v
				}
				part := func(all [][]float32, i, j int) (parts [][]float32) {
					for _, x := range all {
						parts = append(parts, x[i:j])
					}
					return parts
				}
				outputs := func() [][]float32 { return [][]float32{o.normal(n, 0), o.normal(n, 0), o.normal(n, 0)} }
				whole, apart := outputs(), outputs()
				f(whole, in)
				f(part(apart, 0, cut), part(in, 0, cut))
				f(part(apart, cut, n), part(in, cut, n))
				requireClose(t, slices.Concat(apart...), slices.Concat(whole...), 0)
				return slices.Concat(whole...)
			})
		}))
	}
}

func TestSumIsALeftFoldInPlace(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, count := length(t), rapid.IntRange(1, 9).Draw(t, "count")
		target := rapid.IntRange(0, count-1).Draw(t, "target")
		compareSets(t, 0, func(o *operands) []float32 {
			srcs, want := make([][]float32, count), make([]float32, n)
			for s := range srcs {
				srcs[s] = o.normal(n, 1)
				for i, v := range srcs[s] {
					want[i] += v
				}
			}
			Sum(srcs[target], srcs)
			requireClose(t, srcs[target], want, 0)
			return srcs[target]
		})
	})
}

func TestOptimizersFollowTheirFormulas(t *testing.T) {
	eachSet(func(int) {
		p, m, v, g := []float32{2}, []float32{0.5}, []float32{0.25}, []float32{6}
		AdamW(p, m, v, p, m, v, g, AdamWStep{LR: 0.1, Beta1: 0.9, Beta2: 0.8, Eps: 0.01, WeightDecay: 0.5, Step: 2, GradScale: 0.5})
		want := 2*0.95 - 0.1*(0.75/0.19)/(math.Sqrt(2/0.36)+0.01)
		requireClose(t, slices.Concat(p, m, v), []float64{want, 0.75, 2}, 1e-6)

		p[0], m[0] = 2, 0.5
		SGD(p, m, p, m, g, SGDStep{LR: 0.1, Momentum: 0.9, WeightDecay: 0.5, GradScale: 0.5})
		requireClose(t, slices.Concat(p, m), []float64{1.555, 4.45}, 1e-6)
		SGD(p, nil, p, nil, g, SGDStep{LR: 0.1, GradScale: 1})
		requireClose(t, p, []float64{0.955}, 1e-6)

		m[0], v[0], g[0] = -kernel.Tiny, kernel.Tiny, 0
		AdamW(p, m, v, p, m, v, g, AdamWStep{Beta1: 0.9, Beta2: 0.9, Eps: 1, Step: 1})
		requireClose(t, slices.Concat(m, v), []float64{0, 0}, 0)
	})
}

func TestSumSquares(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := length(t)
		compareSets(t, 1e-4, func(o *operands) []float32 {
			x, want := o.normal(n, 1e30), 0.0
			for _, v := range x {
				want += float64(v) * float64(v)
			}
			// The scaled difference shows the sum's last bits.
			return []float32{float32((SumSquares(x) - want) / (want + 1) * 1e8)}
		})
	})
}

func TestDropoutSetsAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, mask := length(t), Mask{rapid.Float64Range(0, 0.99).Draw(t, "rate"), rapid.Uint64().Draw(t, "key")}
		compareSets(t, 0, func(o *operands) []float32 {
			y := o.dirty(n)
			Dropout(y, o.normal(n, 1), mask)
			return y
		})
	})
}

func TestDropoutIsUnbiasedAndIndependent(t *testing.T) {
	const n, rate = 4 * pieceSize, 0.25
	kept := func(m Mask) []float32 {
		x := slices.Repeat([]float32{1}, n)
		Dropout(x, x, m)
		return x
	}
	// Each of these has mean 1, and so has the product of two independent ones.
	mask := Mask{Rate: rate}
	x := kept(mask.Sub(0))
	for name, y := range map[string][]float32{
		"ones": kept(Mask{}), "another mask": kept(mask.Sub(1)),
		"the next element": x[1:], "the next row": x[32:], "the next piece": x[pieceSize:],
	} {
		var sum float64
		for i := range y {
			sum += float64(x[i] * y[i])
		}
		if mean := sum / float64(len(y)); math.Abs(mean-1) > 0.006 {
			t.Errorf("the mean product with %s is %v", name, mean)
		}
	}
}

func TestLayerNorm(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		width := rapid.IntRange(8, 100).Draw(t, "width")
		rows := length(t) / width
		compareSets(t, 3e-6*float64(rows+5), func(o *operands) []float32 {
			x, gain := o.normal(rows*width, 2), o.normal(width, 1)
			y, stats, dx, dGain, dBias := o.dirty(len(x)), o.dirty(2*rows), o.normal(len(x), 1), o.dirty(width), o.dirty(width)
			LayerNorm(y, stats, x, gain, o.normal(width, 1), 1e-5)
			LayerNormBackward(dx, dGain, dBias, o.normal(len(x), 1), x, stats, gain)
			return slices.Concat(y, dx, dGain, dBias)
		})
	})
}

func TestRMSNorm(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		width := rapid.IntRange(8, 100).Draw(t, "width")
		rows := length(t) / width
		compareSets(t, 3e-6*float64(rows+5), func(o *operands) []float32 {
			x, gain := o.normal(rows*width, 2), o.normal(width, 1)
			y, stats, dx, dGain := o.dirty(len(x)), o.dirty(rows), o.normal(len(x), 1), o.dirty(width)
			RMSNorm(y, stats, x, gain, 1e-5)
			RMSNormBackward(dx, dGain, o.normal(len(x), 1), x, stats, gain)
			return slices.Concat(y, dx, dGain)
		})
	})
}

func TestRotate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size, heads := 2*rapid.IntRange(1, 40).Draw(t, "half"), rapid.IntRange(1, 4).Draw(t, "heads")
		rows, back := 1+length(t)/size, rapid.Bool().Draw(t, "back")
		compareSets(t, 2e-6, func(o *operands) []float32 {
			x := o.normal(rows*heads*size, 1)
			Rotate(x, o.normal(rows*size, 1), size, back)
			return x
		})
	})
}

func TestCrossEntropy(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := 1 + length(t)
		target, shift := rapid.IntRange(0, n-1).Draw(t, "target"), rapid.Float32Range(-1000, 1000).Draw(t, "shift")
		scale := rapid.Float64Range(0, 50).Draw(t, "scale")
		compareSets(t, 2e-5, func(o *operands) []float32 {
			logits := o.normal(n, scale)
			for i := range logits {
				logits[i] += shift
			}
			loss := CrossEntropy(logits, target)
			return append(logits, float32(loss))
		})
	})
}

func TestExtremeValues(t *testing.T) {
	eachSet(func(int) {
		x, y := []float32{-1e9, -100, 0, 100, 1e9}, make([]float32, 5)
		GELU(y, x)
		requireClose(t, y, []float32{0, 0, 0, 100, 1e9}, 1e-6)
		GELUBackward(y, []float32{1, 1, 1, 1, 1}, x)
		requireClose(t, y, []float32{0, 0, 0.5, 1, 1}, 1e-6)

		p, m, v, g := []float32{1}, []float32{1}, []float32{1}, []float32{nan}
		GELU(y[:1], g)
		AdamW(p, m, v, p, m, v, g, AdamWStep{LR: 1, Step: 1, GradScale: 1})
		for i, got := range []float64{float64(y[0]), float64(p[0]), SumSquares(g), CrossEntropy([]float32{1, nan, 2}, 0)} {
			if !math.IsNaN(got) {
				t.Errorf("%s: result %d turns NaN into %v", active.Name, i, got)
			}
		}
	})
}

func TestKernelsRefuseMisfits(t *testing.T) {
	x, short := make([]float32, 16), make([]float32, 16)[:12]
	m, cut := Dense(x, 4), Matrix{short, 4, 4, 4}
	w, a := NewWorkspace(New(0), "w"), NewAttention(New(0), "a", 4, 4)
	for name, f := range map[string]func(){
		"Add":               func() { Add(x, x, short) },
		"Sum":               func() { Sum(x, [][]float32{x, short}) },
		"Sum of nothing":    func() { Sum(x, nil) },
		"GELU":              func() { GELU(x, short) },
		"GELUBackward":      func() { GELUBackward(x, short, x) },
		"Dropout":           func() { Dropout(x, short, Mask{Rate: 0.5}) },
		"AdamW":             func() { AdamW(x, x, short, x, x, x, x, AdamWStep{}) },
		"SGD":               func() { SGD(x, nil, x, nil, x, SGDStep{Momentum: 0.9}) },
		"LayerNorm":         func() { LayerNorm(x, x[:2], x, x[:4], x[:4], 1) },
		"LayerNormBackward": func() { LayerNormBackward(x, x[:3], x[:4], x, x, x[:8], x[:4]) },
		"RMSNorm":           func() { RMSNorm(x, x[:3], x, x[:4], 1) },
		"RMSNormBackward":   func() { RMSNormBackward(x, x[:3], x, x, x[:4], x[:4]) },
		"SwiGLU":            func() { SwiGLU(x, x, short) },
		"SwiGLUBackward":    func() { SwiGLUBackward(x, short, x, x, x) },
		"Rotate":            func() { Rotate(x, short, 4, false) },
		"Softmax":           func() { Softmax(nil) },
		"CrossEntropy":      func() { CrossEntropy(short, 12) },
		"MatMul":            func() { w.MatMul(m, m, cut, Product{}) },
		"MatMul's shapes":   func() { w.MatMul(m, Dense(x, 2), m, Product{}) },
		"MatMul's bias":     func() { w.MatMul(m, m, m, Product{Bias: x[:3]}) },
		"MatMul's addend":   func() { w.MatMul(m, m, m, Product{Add: cut}) },
		"a huge stride":     func() { w.MatMul(m, Matrix{x, 4, 4, math.MaxInt / 2}, m, Product{}) },
		"Attention":         func() { a.Forward(cut, x[:4], m, m, m, Mask{}) },
		"Block":             func() { m.Block(2, 2, 2, 3) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("no panic")
				}
			}()
			f()
		})
	}
}
