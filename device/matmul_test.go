package device

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"pgregory.net/rapid"
)

func TestMatMul(t *testing.T) {
	w := NewWorkspace(New(0), "w")
	rapid.Check(t, func(t *rapid.T) {
		size := func(name string) int { return rapid.IntRange(1, 70).Draw(t, name) }
		m, n, k := size("m"), size("n"), size("k")
		switch rapid.IntRange(0, 15).Draw(t, "case") {
		case 5: // several blocks each way
			m, n, k = m%4+1, n+blockSize/maxDepth, k+2*maxDepth-40
		case 6, 7: // several strips
			m += stripRows - 8
		}
		options := Product{TransposeA: rapid.Bool().Draw(t, "transpose a"), TransposeB: rapid.Bool().Draw(t, "transpose b")}
		extras := rapid.Bool().Draw(t, "bias and sums")
		add := rapid.SampledFrom([]string{"nothing", "another", "itself"}).Draw(t, "add")
		compareSets(t, 2e-5, func(o *operands) []float32 {
			copy(w.scratch[0].block, o.dirty(blockSize))
			copy(w.scratch[0].strip, o.dirty(maxDepth*stripStride))
			factor := func(transpose bool, rows, cols int, scale float64) (Matrix, func(i, j int) float64) {
				rows, cols = swapIf(transpose, rows, cols)
				x := o.matrix(rows, cols, scale)
				return x, func(i, j int) float64 {
					i, j = swapIf(transpose, i, j)
					return float64(x.Data[i*x.Stride+j])
				}
			}
			p, c := options, o.matrix(m, n, math.NaN())
			a, aAt := factor(p.TransposeA, m, k, 1)
			b, bAt := factor(p.TransposeB, k, n, 1/math.Sqrt(float64(k)))
			if extras {
				p.Bias, p.ColumnSums = o.normal(n, 1), o.dirty(n)
			}
			want, wantSums := make([]float64, m*n), make([]float64, len(p.ColumnSums))
			if add != "nothing" {
				p.Add = o.matrix(m, n, 1)
				for i, v := range flatten(p.Add) {
					want[i] = float64(v)
				}
			}
			if add == "itself" {
				c = p.Add
			}
			for i := range want {
				for l := range k {
					want[i] += aAt(i/n, l) * bAt(l, i%n)
				}
				if extras {
					want[i] += float64(p.Bias[i%n])
				}
			}
			for j := range wantSums {
				for l := range k {
					wantSums[j] += bAt(l, j)
				}
			}
			w.MatMul(c, a, b, p)
			got := append(flatten(c), p.ColumnSums...)
			requireClose(t, got, append(want, wantSums...), 1e-5)
			return got
		})
	})
}

func TestMatMulInBlocksGivesTheSameBits(t *testing.T) {
	eachSet(func(int) {
		o, w := &operands{random: rand.New(rand.NewPCG(1, 2))}, NewWorkspace(New(0), "w")
		const m, n, k = 61, 83, 900
		a, b, whole, part := o.matrix(m, k, 1), o.matrix(k, n, 1), o.matrix(m, n, 0), o.matrix(20, 31, 0)
		w.MatMul(whole, a, b, Product{})
		w.MatMul(part, a.Block(7, 0, 20, k), b.Block(0, 5, k, 31), Product{})
		requireClose(t, flatten(part), flatten(whole.Block(7, 5, 20, 31)), 0)
	})
}

// BenchmarkMatMul times the three products of a linear layer on 1024 rows.
func BenchmarkMatMul(b *testing.B) {
	for _, shape := range [][2]int{{128, 128}, {128, 512}, {512, 128}, {384, 1536}, {1536, 384}, {768, 3072}} {
		const rows = 1024
		dev, in, out := New(0), shape[0], shape[1]
		matrix := func(rows, cols int) Matrix {
			x := dev.Alloc("x", rows*cols)
			for i := range x {
				x[i] = rand.Float32()
			}
			return Dense(x, cols)
		}
		w, x, weight, y := NewWorkspace(dev, "w"), matrix(rows, in), matrix(in, out), matrix(rows, out)
		run := func(name string, c, left, right Matrix, p Product) {
			b.Run(fmt.Sprintf("%dx%d/%s", in, out, name), func(b *testing.B) {
				for b.Loop() {
					w.MatMul(c, left, right, p)
				}
				b.ReportMetric(2e-9*float64(b.N*rows*in*out)/b.Elapsed().Seconds(), "GFLOP/s")
			})
		}
		run("y", matrix(rows, out), x, weight, Product{})
		run("dx", matrix(rows, in), y, weight, Product{TransposeB: true})
		run("dw", matrix(in, out), x, y, Product{TransposeA: true})
	}
}

// BenchmarkPeak times the largest tile on operands in the L1 cache, where only
// the CPU's rate of multiply-adds limits it.
func BenchmarkPeak(b *testing.B) {
	const k, count = 96, 64
	dev, n, tile := New(0), panelWidth(), active.Tiles[len(active.Tiles)-1][0]
	x, c := dev.Alloc("x", k*n), dev.Alloc("c", n)
	for i := range x {
		x[i] = rand.Float32()
	}
	for b.Loop() {
		tile.Run(c, x, x, nil, nil, count, n, k, 0, 0, 1, n, 0)
	}
	b.ReportMetric(2e-9*float64(b.N*count*tile.Rows*n*k)/b.Elapsed().Seconds(), "GFLOP/s")
}
