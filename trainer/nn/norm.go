package nn

import "github.com/waypost/waypost/device"

// LayerNorm gives each row mean 0 and variance 1, then applies a gain and a bias.
type LayerNorm struct {
	width              int
	eps                float32
	x, y, stats, spare []float32
}

// LayerNorm builds a layer norm.
func (b *Builder) LayerNorm(name string, width int, eps float64) *LayerNorm {
	return &LayerNorm{width: width, eps: float32(eps), y: b.Buffer(name, width), stats: b.Buffer(name+".stats", 2), spare: b.discard(width)}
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
	device.LayerNormBackward(dx, orElse(dGain, l.spare), orElse(dBias, l.spare), dy, l.x, l.stats, gain)
}

// RMSNorm divides each row by its root mean square, then applies a gain.
type RMSNorm struct {
	width              int
	eps                float32
	x, y, stats, spare []float32
}

// RMSNorm builds an RMS norm.
func (b *Builder) RMSNorm(name string, width int, eps float64) *RMSNorm {
	return &RMSNorm{width: width, eps: float32(eps), y: b.Buffer(name, width), stats: b.Buffer(name+".stats", 1), spare: b.discard(width)}
}

// Forward returns the normalised x.
func (l *RMSNorm) Forward(x, gain []float32) []float32 {
	l.x, l.stats = x, l.stats[:len(x)/l.width]
	device.RMSNorm(l.y[:len(x)], l.stats, x, gain, l.eps)
	return l.y[:len(x)]
}

// Backward sets dGain, and adds the input's gradient to dx.
func (l *RMSNorm) Backward(dx, dGain, dy, gain []float32) {
	device.RMSNormBackward(dx, orElse(dGain, l.spare), dy, l.x, l.stats, gain)
}
