package model_test

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/waypost/waypost/trainer/model"
)

func filled(p model.Param, seed uint64, offset, n int) []float32 {
	x := make([]float32, n)
	p.Fill(x, seed, offset)
	return x
}

func TestShardsEqualTheWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, seed := model.Param{Name: "w", Std: 1}, rapid.Uint64().Draw(t, "seed")
		start, cut := rapid.IntRange(0, 1<<40).Draw(t, "start"), rapid.IntRange(0, 100).Draw(t, "cut")
		if !slices.Equal(filled(p, seed, start, 100)[cut:], filled(p, seed, start+cut, 100-cut)) {
			t.Fatal("a shard differs")
		}
	})
}

func TestFillIsNormalAndIndependent(t *testing.T) {
	const n = 1 << 20
	p := model.Param{Name: "w", Mean: 3, Std: 2}
	x := filled(p, 1, 0, n)
	for _, z := range []float64{-4, -3, -1, 0, 0.5, 2, 4} {
		var below float64
		for _, v := range x {
			if float64(v) < 3+2*z {
				below++
			}
		}
		if share := math.Erfc(-z/math.Sqrt2) / 2; math.Abs(below-n*share) > 4*math.Sqrt(n*share*(1-share)) {
			t.Errorf("%v values lie below %v deviations, want about %.0f", below, z, n*share)
		}
	}
	for name, y := range map[string][]float32{
		"seed": filled(p, 2, 0, n), "index": filled(p, 1, 1, n), "name": filled(model.Param{Name: "v", Mean: 3, Std: 2}, 1, 0, n),
	} {
		var correlation float64
		for i := range x {
			correlation += float64((x[i]-3)*(y[i]-3)) / 4 / n
		}
		if math.Abs(correlation) > 4/math.Sqrt(n) {
			t.Errorf("correlation %v with another %s", correlation, name)
		}
	}
}

func BenchmarkFill(b *testing.B) {
	x := make([]float32, 1<<20)
	for b.Loop() {
		model.Param{Name: "w", Std: 0.02}.Fill(x, 1, 0)
	}
	b.ReportMetric(float64(b.N*len(x))/1e6/b.Elapsed().Seconds(), "Mparams/s")
}

// A device fills only its own shard, and gets what any other mesh would put there.
func ExampleParam_Fill() {
	p := model.Param{Name: "weight", Shape: []int{4, 8}, Std: 0.02}
	whole, lastRow := make([]float32, p.Size()), make([]float32, 8)
	p.Fill(whole, 42, 0)
	p.Fill(lastRow, 42, 24)
	fmt.Println(slices.Equal(whole[24:], lastRow))
	// Output: true
}
