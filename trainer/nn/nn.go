// Package nn is a library of layers with explicit forward and backward passes.
//
// A layer allocates its output and whatever its backward pass needs when it is
// built, for a largest number of rows; running it allocates nothing. Activations
// are flat slices of rows, and a call may bring fewer rows than planned. Forward
// remembers its input, which must stay unchanged until Backward. Layers hold no
// parameters: each call is handed them, since the trainer moves them about.
package nn

import "github.com/waypost/waypost/device"

// A Builder makes layers on one device. They share scratch memory, so they must
// all run on one goroutine.
type Builder struct {
	dev       *device.Device
	rows      int
	work      *device.Workspace
	attention map[[2]int]*device.Attention // by context and head size
}

// NewBuilder returns a builder of layers that take up to rows rows.
func NewBuilder(dev *device.Device, rows int) *Builder {
	return &Builder{dev, rows, device.NewWorkspace(dev, "scratch.matmul"), map[[2]int]*device.Attention{}}
}

// Buffer allocates width elements for each row.
func (b *Builder) Buffer(name string, width int) []float32 { return b.dev.Alloc(name, b.rows*width) }

// Linear is y = x·W + bias, with W stored as [in, out].
type Linear struct {
	in, out int
	work    *device.Workspace
	x, y    []float32
}

// Linear builds a linear layer.
func (b *Builder) Linear(name string, in, out int) *Linear {
	return &Linear{in: in, out: out, work: b.work, y: b.Buffer(name, out)}
}

// Forward returns x·weight + bias + residual. The last two may be nil.
func (l *Linear) Forward(x, weight, bias, residual []float32) []float32 {
	l.x = x
	y := l.y[:len(x)/l.in*l.out]
	l.work.MatMul(device.Dense(y, l.out), device.Dense(x, l.in), device.Dense(weight, l.out),
		device.Product{Bias: bias, Add: device.Dense(residual, l.out)})
	return y
}

// Backward sets the gradients of the input, the weight and the bias. dx and dBias
// may be nil.
func (l *Linear) Backward(dx, dWeight, dBias, dy, weight []float32) {
	l.work.MatMul(device.Dense(dWeight, l.out), device.Dense(l.x, l.in), device.Dense(dy, l.out),
		device.Product{TransposeA: true, ColumnSums: dBias})
	if dx != nil {
		l.work.MatMul(device.Dense(dx, l.in), device.Dense(dy, l.out), device.Dense(weight, l.out),
			device.Product{TransposeB: true})
	}
}

// LayerNorm gives each row mean 0 and variance 1, then applies a gain and a bias.
type LayerNorm struct {
	width       int
	eps         float32
	x, y, stats []float32
}

// LayerNorm builds a layer norm.
func (b *Builder) LayerNorm(name string, width int, eps float64) *LayerNorm {
	return &LayerNorm{width: width, eps: float32(eps), y: b.Buffer(name, width), stats: b.Buffer(name+".stats", 2)}
}

// Forward returns the normalised x.
func (l *LayerNorm) Forward(x, gain, bias []float32) []float32 {
	l.x, l.stats = x, l.stats[:len(x)/l.width*2]
	device.LayerNorm(l.y[:len(x)], l.stats, x, gain, bias, l.eps)
	return l.y[:len(x)]
}

// Backward sets dGain and dBias. It adds the input's gradient to dx, which in a
// residual block already holds that of the path around it.
func (l *LayerNorm) Backward(dx, dGain, dBias, dy, gain []float32) {
	device.LayerNormBackward(dx, dGain, dBias, dy, l.x, l.stats, gain)
}

// GELU is the Gaussian error linear unit, in its tanh approximation.
type GELU struct{ x, y []float32 }

// GELU builds the activation.
func (b *Builder) GELU(name string, width int) *GELU { return &GELU{y: b.Buffer(name, width)} }

// Forward returns the activation of x.
func (l *GELU) Forward(x []float32) []float32 {
	l.x = x
	device.GELU(l.y[:len(x)], x)
	return l.y[:len(x)]
}

// Backward sets dx, which may be dy.
func (l *GELU) Backward(dx, dy []float32) { device.GELUBackward(dx, dy, l.x) }
