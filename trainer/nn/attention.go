package nn

import (
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
)

// Heads describes the heads that one device attends with.
type Heads struct {
	Count int // of query heads
	Size  int // elements in a head
	First int // the index of its first query head in the whole model, which dropout follows
}

// Attention is causal self-attention with several heads. Queries, keys and values have a row
// per token, with their heads side by side, and a sample is context rows. If there are fewer
// key heads than query heads, each serves a run of neighbours.
type Attention struct {
	context int
	heads   Heads
	drop    Dropout
	kernel  *device.Attention
	q, k, v device.Matrix
	y, lse  []float32
}

// Attention builds attention with dropout on its weights.
func (b *Builder) Attention(name string, context int, heads Heads, drop Dropout) *Attention {
	shape := [2]int{context, heads.Size}
	if b.attention[shape] == nil {
		b.attention[shape] = device.NewAttention(b.dev, "scratch.attention", context, heads.Size)
	}
	return &Attention{
		context: context, heads: heads, drop: drop, kernel: b.attention[shape],
		y: b.Buffer(name, heads.Count*heads.Size), lse: b.Buffer(name+".lse", heads.Count),
	}
}

// Forward returns the heads' outputs side by side.
func (l *Attention) Forward(b *model.Batch, q, k, v device.Matrix) []float32 {
	l.q, l.k, l.v = q, k, v
	y := device.Dense(l.y[:q.Rows*q.Cols], q.Cols)
	count, group := l.heads.Count, q.Cols/k.Cols
	for i := range b.Samples * count {
		s, h := i/count, i%count
		l.kernel.Forward(l.head(y, s, h), l.lse[i*l.context:][:l.context],
			l.head(q, s, h), l.head(k, s, h/group), l.head(v, s, h/group), l.mask(b, s, h))
	}
	return y.Data
}

// Backward sets the inputs' gradients.
func (l *Attention) Backward(b *model.Batch, dq, dk, dv device.Matrix, dy []float32) {
	count, group := l.heads.Count, dq.Cols/dk.Cols
	for i := range b.Samples * count {
		s, h := i/count, i%count
		l.kernel.Backward(l.head(dq, s, h), l.head(dk, s, h/group), l.head(dv, s, h/group),
			l.head(device.Dense(dy, dq.Cols), s, h), l.lse[i*l.context:][:l.context],
			l.head(l.q, s, h), l.head(l.k, s, h/group), l.head(l.v, s, h/group), l.mask(b, s, h), h%group > 0)
	}
}

func (l *Attention) head(x device.Matrix, sample, h int) device.Matrix {
	return x.Block(sample*l.context, h*l.heads.Size, l.context, l.heads.Size)
}

func (l *Attention) mask(b *model.Batch, sample, h int) device.Mask {
	return l.drop.mask(b, sample).Sub(uint64(l.heads.First + h))
}
