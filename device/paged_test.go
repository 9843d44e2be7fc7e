package device

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"

	"pgregory.net/rapid"
)

// Ragged sequences arrive in random portions, on shuffled pages that are full of NaN.
func TestPagedAttentionEqualsPlainAttention(t *testing.T) {
	const context, pagesEach = 2*PageSize + 9, 3
	devices := []*Device{New(0), threaded(3)}
	devices[1].Team().minWork = 1
	rapid.Check(t, func(t *rapid.T) {
		heads, group, size := rapid.IntRange(1, 2).Draw(t, "heads"), rapid.IntRange(1, 3).Draw(t, "group"), rapid.IntRange(1, 20).Draw(t, "size")
		lengths := rapid.SliceOfN(rapid.SampledFrom([]int{1, 7, 30, PageSize - 1, PageSize, PageSize + 1, context}), 1, 3).Draw(t, "lengths")
		dev, width, keys := devices[rapid.IntRange(0, 1).Draw(t, "device")], heads*group*size, heads*size
		var inputs []Matrix // queries, keys and values side by side
		got := compareSets(t, 1e-5, func(o *operands) []float32 {
			inputs = nil
			for _, n := range lengths {
				inputs = append(inputs, o.matrix(n, width+2*keys, 1))
			}
			attention := NewPagedAttention(dev, "a", context, group, size)
			run := func(inputs []Matrix, portion func(left int) int) (outputs [][]float32) {
				cache := NewCache(dev, "cache", pagesEach*len(inputs), heads, size)
				copy(cache.data, o.dirty(len(cache.data)))
				all := make([]Sequence, len(inputs))
				for i, page := range o.random.Perm(cache.pages) {
					all[i%len(all)].Pages = append(all[i%len(all)].Pages, int32(page))
				}
				for outputs = make([][]float32, len(all)); ; {
					var sequences []Sequence
					var rows []float32
					for i := range all {
						s := &all[i]
						s.Past, s.Tokens = s.Past+s.Tokens, 0
						if left := inputs[i].Rows - s.Past; left > 0 {
							s.Tokens = portion(left)
							sequences, rows = append(sequences, *s), append(rows, flatten(inputs[i].Block(s.Past, 0, s.Tokens, width+2*keys))...)
						}
					}
					if sequences == nil {
						return outputs
					}
					x := Dense(rows, width+2*keys)
					out := o.matrix(x.Rows, width, math.NaN())
					attention.Forward(out, x.Block(0, 0, x.Rows, width), x.Block(0, width, x.Rows, keys), x.Block(0, width+keys, x.Rows, keys), cache, sequences)
					rows = flatten(out)
					for i, s := range all {
						outputs[i], rows = append(outputs[i], rows[:s.Tokens*width]...), rows[s.Tokens*width:]
					}
				}
			}
			var results []float32
			for i, together := range run(inputs, func(left int) int { return 1 + o.random.IntN(left) }) {
				requireClose(t, together, run(inputs[i:i+1], func(left int) int { return left })[0], 0)
				results = append(results, together...)
			}
			return results
		})
		for _, x := range inputs {
			for h := range heads * group {
				part := func(column int) Matrix { return x.Block(0, column, x.Rows, size) }
				q, k, v := part(h*size), part(width+h/group*size), part(width+keys+h/group*size)
				requireClose(t, flatten(Dense(got, width).Block(0, h*size, x.Rows, size)), plainAttention(q, k, v, q)[:x.Rows*size], 1e-5)
			}
			got = got[x.Rows*width:]
		}
	})
}

// BenchmarkThin times products of a few rows with more weights than the caches hold.
func BenchmarkThin(b *testing.B) {
	const k, n, count = 768, 3072, 48
	dev := threaded(runtime.GOMAXPROCS(0))
	o, w := &operands{random: rand.New(rand.NewPCG(1, 2))}, NewWorkspace(dev, "w")
	weight, factors := o.matrix(k, n, 1), make([]*Packed, count)
	for i := range factors {
		factors[i] = NewPacked(dev, "b", k, n)
		factors[i].Set(weight, false)
	}
	for _, rows := range []int{1, 8, 32, 256} {
		c, a := o.matrix(rows, n, 0), o.matrix(rows, k, 1)
		b.Run(fmt.Sprint(rows), func(b *testing.B) {
			b.SetBytes(4 * k * n)
			for i := 0; b.Loop(); i++ {
				w.MatMulPacked(c, a, factors[i%count], nil, Matrix{})
			}
			b.ReportMetric(2e-9*float64(b.N*rows*k*n)/b.Elapsed().Seconds(), "GFLOP/s")
		})
	}
}
