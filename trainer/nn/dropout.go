package nn

import (
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
)

// Dropout removes activations at random. Its choice is a pure function of the
// seed, the step, the sample's index in the step and the site, so it does not
// depend on which device or micro-batch a sample lands in.
type Dropout struct {
	Rate float64
	Site int // tells a model's dropouts apart
}

// Active reports whether d changes anything in this batch.
func (d Dropout) Active(b *model.Batch) bool { return d.Rate > 0 && !b.Eval }

// Apply returns src after dropout: src itself if d is not active, and otherwise
// dst, which may be src. Applied to a gradient, it is the backward pass.
func (d Dropout) Apply(b *model.Batch, dst, src []float32) []float32 {
	if !d.Active(b) {
		return src
	}
	n := len(src) / b.Samples
	for s := range b.Samples {
		device.Dropout(dst[s*n:][:n], src[s*n:][:n], d.mask(b, s))
	}
	return dst[:len(src)]
}

func (d Dropout) mask(b *model.Batch, sample int) device.Mask {
	if !d.Active(b) {
		return device.Mask{}
	}
	return device.Mask{Rate: d.Rate, Key: b.Seed}.Sub(uint64(b.Step)).Sub(uint64(b.First) + uint64(sample)).Sub(uint64(d.Site))
}
