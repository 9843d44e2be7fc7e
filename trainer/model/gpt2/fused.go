package gpt2

import (
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model/internal/decoder"
	"github.com/waypost/waypost/trainer/nn"
)

// fused makes queries, keys and values from one parameter. Whole, that is one product. Split over
// the tensor axis, a device holds three matrices, one after the other.
type fused struct {
	width    int // of the queries
	products []*nn.Linear
}

func (p *pass) newFused(name string, width int) fused {
	if !p.Axis.Splits() {
		return fused{width, []*nn.Linear{p.Build.Linear(name, p.Width, 3*width)}}
	}
	f := fused{width: width}
	for i, part := range []string{".q", ".k", ".v"} {
		f.products = append(f.products, p.Build.Linear(name+part, p.Width, width))
		f.products[i].Accumulate = i > 0
	}
	return f
}

func (f fused) forward(x, weight, bias []float32) (q, k, v device.Matrix) {
	if len(f.products) == 1 {
		return f.split(f.products[0].Forward(x, weight, bias, nil))
	}
	part := func(i int) device.Matrix {
		return device.Dense(f.products[i].Forward(x, decoder.Part(weight, i, 3), decoder.Part(bias, i, 3), nil), f.width)
	}
	return part(0), part(1), part(2)
}

// split views the output, or a gradient for backward, as its three parts.
func (f fused) split(y []float32) (q, k, v device.Matrix) {
	part := func(i int) device.Matrix {
		if len(f.products) == 1 {
			return device.Dense(y, 3*f.width).Block(0, i*f.width, len(y)/(3*f.width), f.width)
		}
		return device.Dense(decoder.Part(y, i, 3), f.width)
	}
	return part(0), part(1), part(2)
}

func (f fused) backward(dx, dWeight, dBias, dy, weight []float32) {
	n := len(f.products)
	for i, product := range f.products {
		product.Backward(dx, decoder.Part(dWeight, i, n), decoder.Part(dBias, i, n), decoder.Part(dy, i, n), decoder.Part(weight, i, n))
	}
}
