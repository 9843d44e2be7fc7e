package nn

import "github.com/waypost/waypost/device"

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

// SwiGLU multiplies one input by the sigmoid linear unit of another.
type SwiGLU struct{ gate, up, y []float32 }

// SwiGLU builds the activation.
func (b *Builder) SwiGLU(name string, width int) *SwiGLU { return &SwiGLU{y: b.Buffer(name, width)} }

// Forward returns silu(gate) * up.
func (l *SwiGLU) Forward(gate, up []float32) []float32 {
	l.gate, l.up = gate, up
	device.SwiGLU(l.y[:len(up)], gate, up)
	return l.y[:len(up)]
}

// Backward sets dGate and dUp, one of which may be dy.
func (l *SwiGLU) Backward(dGate, dUp, dy []float32) {
	device.SwiGLUBackward(dGate, dUp, dy, l.gate, l.up)
}
