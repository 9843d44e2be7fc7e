package nn

import "github.com/waypost/waypost/device"

// Linear is y = x·W + bias. Set its options before the first pass.
type Linear struct {
	// Transposed says that W is stored as [out, in], like PyTorch's, and not as [in, out].
	Transposed bool
	// Accumulate makes Backward add to dx, for an input that several layers read.
	Accumulate bool

	in, out int
	work    *device.Workspace
	fixed   *fixedWeight
	x, y    []float32
}

// Linear builds a linear layer.
func (b *Builder) Linear(name string, in, out int) *Linear {
	return &Linear{in: in, out: out, work: b.work, fixed: b.fixedWeight(name, in, out), y: b.Buffer(name, out)}
}

// Forward returns x·weight + bias + residual. The last two may be nil.
func (l *Linear) Forward(x, weight, bias, residual []float32) []float32 {
	l.x = x
	y := l.y[:len(x)/l.in*l.out]
	out, in, add := device.Dense(y, l.out), device.Dense(x, l.in), device.Dense(residual, l.out)
	if l.fixed != nil {
		l.work.MatMulPacked(out, in, l.fixed.get(l.matrix(weight), l.Transposed), bias, add)
	} else {
		l.work.MatMul(out, in, l.matrix(weight), device.Product{TransposeB: l.Transposed, Bias: bias, Add: add})
	}
	return y
}

// Backward sets the gradients of the input, the weight and the bias. Each may be nil.
func (l *Linear) Backward(dx, dWeight, dBias, dy, weight []float32) {
	x, d := device.Dense(l.x, l.in), device.Dense(dy, l.out)
	switch {
	case dWeight == nil:
	case l.Transposed:
		l.work.MatMul(l.matrix(dWeight), d, x, device.Product{TransposeA: true})
	default:
		l.work.MatMul(l.matrix(dWeight), x, d, device.Product{TransposeA: true, ColumnSums: dBias})
		dBias = nil
	}
	if dBias != nil {
		clear(dBias)
		for i := range d.Rows {
			device.Add(dBias, dBias, d.Row(i))
		}
	}
	if dx != nil {
		product := device.Product{TransposeB: !l.Transposed}
		if l.Accumulate {
			product.Add = device.Dense(dx, l.in)
		}
		l.work.MatMul(device.Dense(dx, l.in), d, l.matrix(weight), product)
	}
}

func (l *Linear) matrix(weight []float32) device.Matrix {
	if l.Transposed {
		return device.Dense(weight, l.in)
	}
	return device.Dense(weight, l.out)
}
