package nn

import "github.com/waypost/waypost/device"

// GELU is the Gaussian error linear unit, in its tanh approximation.
type GELU struct {
	team *device.Team
	x, y []float32
}

// GELU builds the activation.
func (b *Builder) GELU(name string, width int) *GELU {
	return &GELU{team: b.dev.Team(), y: b.Buffer(name, width)}
}

// Forward returns the activation of x.
func (l *GELU) Forward(x []float32) []float32 {
	l.x = x
	l.team.Rows(len(x), func(p device.Parts) { device.GELU(p[0], p[1]) }, l.y[:len(x)], x)
	return l.y[:len(x)]
}

// Backward sets dx, which may be dy.
func (l *GELU) Backward(dx, dy []float32) {
	l.team.Rows(len(dx), func(p device.Parts) { device.GELUBackward(p[0], p[1], p[2]) }, dx, dy, l.x)
}

// SwiGLU multiplies one input by the sigmoid linear unit of another.
type SwiGLU struct {
	team        *device.Team
	gate, up, y []float32
}

// SwiGLU builds the activation.
func (b *Builder) SwiGLU(name string, width int) *SwiGLU {
	return &SwiGLU{team: b.dev.Team(), y: b.Buffer(name, width)}
}

// Forward returns silu(gate) * up.
func (l *SwiGLU) Forward(gate, up []float32) []float32 {
	l.gate, l.up = gate, up
	l.team.Rows(len(up), func(p device.Parts) { device.SwiGLU(p[0], p[1], p[2]) }, l.y[:len(up)], gate, up)
	return l.y[:len(up)]
}

// Backward sets dGate and dUp, one of which may be dy.
func (l *SwiGLU) Backward(dGate, dUp, dy []float32) {
	l.team.Rows(len(dy), func(p device.Parts) { device.SwiGLUBackward(p[0], p[1], p[2], p[3], p[4]) }, dGate, dUp, dy, l.gate, l.up)
}
