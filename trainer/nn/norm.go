package nn

import "github.com/waypost/waypost/device"

// LayerNorm gives each row mean 0 and variance 1, then applies a gain and a bias.
type LayerNorm struct {
	width              int
	team               *device.Team
	forward            func(device.Parts)
	x, y, stats, spare []float32
	gain, bias         []float32
}

// LayerNorm builds a layer norm.
func (b *Builder) LayerNorm(name string, width int, eps float64) *LayerNorm {
	l := &LayerNorm{width: width, team: b.dev.Team(), y: b.Buffer(name, width), stats: b.Buffer(name+".stats", 2), spare: b.discard(width)}
	l.forward = func(p device.Parts) { device.LayerNorm(p[0], p[1], p[2], l.gain, l.bias, float32(eps)) }
	return l
}

// Forward returns the normalised x.
func (l *LayerNorm) Forward(x, gain, bias []float32) []float32 {
	l.x, l.stats, l.gain, l.bias = x, l.stats[:len(x)/l.width*2], gain, bias
	l.team.Rows(len(x)/l.width, l.forward, l.y[:len(x)], l.stats, x)
	return l.y[:len(x)]
}

// Backward sets dGain and dBias. It adds the input's gradient to dx, which in a
// residual block already holds that of the path around it.
func (l *LayerNorm) Backward(dx, dGain, dBias, dy, gain []float32) {
	device.LayerNormBackward(dx, orElse(dGain, l.spare), orElse(dBias, l.spare), dy, l.x, l.stats, gain)
}

// RMSNorm divides each row by its root mean square, then applies a gain.
type RMSNorm struct {
	width              int
	team               *device.Team
	forward            func(device.Parts)
	x, y, stats, spare []float32
	gain               []float32
}

// RMSNorm builds an RMS norm.
func (b *Builder) RMSNorm(name string, width int, eps float64) *RMSNorm {
	l := &RMSNorm{width: width, team: b.dev.Team(), y: b.Buffer(name, width), stats: b.Buffer(name+".stats", 1), spare: b.discard(width)}
	l.forward = func(p device.Parts) { device.RMSNorm(p[0], p[1], p[2], l.gain, float32(eps)) }
	return l
}

// Forward returns the normalised x.
func (l *RMSNorm) Forward(x, gain []float32) []float32 {
	l.x, l.stats, l.gain = x, l.stats[:len(x)/l.width], gain
	l.team.Rows(len(x)/l.width, l.forward, l.y[:len(x)], l.stats, x)
	return l.y[:len(x)]
}

// Backward sets dGain, and adds the input's gradient to dx.
func (l *RMSNorm) Backward(dx, dGain, dy, gain []float32) {
	device.RMSNormBackward(dx, orElse(dGain, l.spare), dy, l.x, l.stats, gain)
}
