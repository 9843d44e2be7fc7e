package nn

import (
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
)

// Attention is causal self-attention with several heads. A row of its input holds
// all heads' queries, then their keys, then their values. A sample is context rows.
type Attention struct {
	context, heads, size int
	drop                 Dropout
	kernel               *device.Attention
	qkv, y, lse          []float32
}

// Attention builds attention with heads of size elements, and dropout on its weights.
func (b *Builder) Attention(name string, context, heads, size int, drop Dropout) *Attention {
	shape := [2]int{context, size}
	if b.attention[shape] == nil {
		b.attention[shape] = device.NewAttention(b.dev, "scratch.attention", context, size)
	}
	return &Attention{
		context: context, heads: heads, size: size, drop: drop, kernel: b.attention[shape],
		y: b.Buffer(name, heads*size), lse: b.Buffer(name+".lse", heads),
	}
}

// Forward returns the heads' outputs side by side.
func (l *Attention) Forward(b *model.Batch, qkv []float32) []float32 {
	l.qkv = qkv
	y := l.y[:len(qkv)/3]
	for i := range b.Samples * l.heads {
		q, k, v := l.split(qkv, i)
		l.kernel.Forward(l.head(y, i, 0, 1), l.lse[i*l.context:][:l.context], q, k, v, l.mask(b, i))
	}
	return y
}

// Backward sets the input's gradient.
func (l *Attention) Backward(b *model.Batch, dqkv, dy []float32) {
	for i := range b.Samples * l.heads {
		q, k, v := l.split(l.qkv, i)
		dq, dk, dv := l.split(dqkv, i)
		l.kernel.Backward(dq, dk, dv, l.head(dy, i, 0, 1), l.lse[i*l.context:][:l.context], q, k, v, l.mask(b, i), false)
	}
}

// head views head i, counted through all samples, in one of the parts of x's rows.
func (l *Attention) head(x []float32, i, part, parts int) device.Matrix {
	return device.Dense(x, parts*l.heads*l.size).Block(i/l.heads*l.context, (part*l.heads+i%l.heads)*l.size, l.context, l.size)
}

func (l *Attention) split(x []float32, i int) (q, k, v device.Matrix) {
	return l.head(x, i, 0, 3), l.head(x, i, 1, 3), l.head(x, i, 2, 3)
}

func (l *Attention) mask(b *model.Batch, i int) device.Mask {
	return l.drop.mask(b, i/l.heads).Sub(uint64(i % l.heads))
}
