package sample

import (
	"math"
	"slices"

	"github.com/waypost/waypost/device"
)

// A picker turns logits into a token.
type picker struct{ candidates []float32 }

// pick returns the token at u, in [0, 1), of the distribution that the options make of logits,
// which it spoils. It reports whether they were all finite.
func (p *picker) pick(logits []float32, o Options, u float64) (token int32, finite bool) {
	if !(device.SumSquares(logits) <= math.MaxFloat64) {
		return 0, false
	}
	top := logits[0]
	for i, x := range logits {
		if x > top {
			token, top = int32(i), x
		}
	}
	if o.Temperature == 0 {
		return token, true
	}
	floor, scale := float32(math.Inf(-1)), float32(min(1/o.Temperature, math.MaxFloat32))
	if 0 < o.TopK && o.TopK < len(logits) {
		floor = p.largest(logits, o.TopK)
	}
	for i, x := range logits {
		if logits[i] = (x - top) * scale; x < floor {
			logits[i] = float32(math.Inf(-1))
		}
	}
	device.Softmax(logits)
	for i, chance := range logits {
		if u -= float64(chance); u < 0 {
			return int32(i), true
		}
	}
	return token, true // what rounding leaves over goes to the likeliest
}

// largest returns the kth largest of x.
func (p *picker) largest(x []float32, k int) float32 {
	floor, kept := float32(math.Inf(-1)), p.candidates[:0]
	for i, v := range x {
		if v > floor {
			kept = append(kept, v)
		}
		if len(kept) == 2*k || i == len(x)-1 {
			slices.Sort(kept)
			kept = kept[:copy(kept, kept[len(kept)-k:])]
			floor = kept[0]
		}
	}
	p.candidates = kept
	return floor
}
