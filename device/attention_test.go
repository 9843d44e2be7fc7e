package device

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// plainAttention returns the output and the gradients of q, k and v, in float64,
// one after the other.
func plainAttention(q, k, v, dOut Matrix) []float64 {
	n, size := q.Rows, q.Cols
	all, scale := make([]float64, 4*n*size), 1/math.Sqrt(float64(size))
	addTo := func(part, row int, factor float64, x []float32) {
		for j, value := range x {
			all[(part*n+row)*size+j] += factor * float64(value)
		}
	}
	dot := func(a, b []float32) (sum float64) {
		for j := range a {
			sum += float64(a[j]) * float64(b[j])
		}
		return sum
	}
	for i := range n {
		weights, total, mean := make([]float64, i+1), 0.0, 0.0
		for j := range weights {
			weights[j] = math.Exp(scale * dot(q.Row(i), k.Row(j)))
			total += weights[j]
			mean += weights[j] * dot(dOut.Row(i), v.Row(j))
		}
		for j, w := range weights {
			dScore := scale * w / total * (dot(dOut.Row(i), v.Row(j)) - mean/total)
			addTo(0, i, w/total, v.Row(j))
			addTo(1, i, dScore, k.Row(j))
			addTo(2, j, dScore, q.Row(i))
			addTo(3, j, w/total, dOut.Row(i))
		}
	}
	return all
}

func TestAttention(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, size := rapid.IntRange(1, 100).Draw(t, "positions"), rapid.IntRange(1, 80).Draw(t, "size")
		drop := Mask{Rate: rapid.SampledFrom([]float64{0, 0.3}).Draw(t, "dropout")}
		var q, k, v, dOut Matrix
		got := compareSets(t, 2e-5, func(o *operands) []float32 {
			a := NewAttention(New(0), "a", n+o.margin, size)
			for _, scratch := range [][]float32{a.keys, a.values, a.scores, a.dScores, a.block, a.stats} {
				copy(scratch, o.dirty(len(scratch)))
			}
			input, output := func() Matrix { return o.matrix(n, size, 1) }, func() Matrix { return o.matrix(n, size, math.NaN()) }
			q, k, v, dOut = input(), input(), input(), input()
			out, dq, dk, dv, lse := output(), output(), output(), output(), o.dirty(n)
			a.Forward(out, lse, q, k, v, drop)
			a.Backward(dq, dk, dv, dOut, lse, q, k, v, drop, false)
			return flatten(out, dq, dk, dv)
		})
		if drop.Rate == 0 {
			requireClose(t, got, plainAttention(q, k, v, dOut), 2e-5)
		}
	})
}

func TestAttentionIgnoresTheFuture(t *testing.T) {
	eachSet(func(int) {
		const n, past, size = 70, 45, 8
		o, a := &operands{random: rand.New(rand.NewPCG(1, 2))}, NewAttention(New(0), "a", n, size)
		x, out := o.matrix(n, size, 1), o.matrix(n, size, 0)
		a.Forward(out, o.dirty(n), x, x, x, Mask{})
		want := slices.Clone(out.Data[:past*size])
		copy(x.from(past, 0), o.normal(n*size, 1e15))
		a.Forward(out, o.dirty(n), x, x, x, Mask{})
		requireClose(t, out.Data, want, 0)
	})
}
