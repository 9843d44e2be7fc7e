package nn

import (
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
)

// Heads describes the heads that one device attends with.
type Heads struct {
	Count int // of query heads
	Group int // neighbouring query heads to each head of keys and values; zero means one
	Size  int // elements in a head
	First int // the index of its first query head in the whole model, which dropout follows
}

// Attention is causal self-attention with several heads. Queries, keys and values have a row
// per token, with their heads side by side, and a sample is context rows.
type Attention struct {
	context int
	heads   Heads
	drop    Dropout
	team    *device.Team
	kernels []*device.Attention // by thread
	cached  *cached
	y, lse  []float32

	// The call in progress. A piece is one head of keys of one sample.
	batch                   *model.Batch
	q, k, v, out            device.Matrix
	dq, dk, dv, dOut        device.Matrix
	runForward, runBackward func(thread, piece int)
}

// Attention builds attention with dropout on its weights.
func (b *Builder) Attention(name string, context int, heads Heads, drop Dropout) *Attention {
	heads.Group = max(1, heads.Group)
	l := &Attention{context: context, heads: heads, drop: drop, team: b.dev.Team(), y: b.Buffer(name, heads.Count*heads.Size)}
	if b.setup.Decoding != nil {
		l.cached = b.cached(name, context, heads)
		return l
	}
	shape := [2]int{context, heads.Size}
	if b.attention[shape] == nil {
		b.attention[shape] = device.PerThread(b.dev, func(dev *device.Device) *device.Attention {
			return device.NewAttention(dev, "scratch.attention", context, heads.Size)
		})
	}
	l.kernels, l.lse = b.attention[shape], b.Buffer(name+".lse", heads.Count)
	l.runForward, l.runBackward = l.forward, l.backward
	return l
}

// Forward returns the heads' outputs side by side.
func (l *Attention) Forward(b *model.Batch, q, k, v device.Matrix) []float32 {
	l.batch, l.q, l.k, l.v, l.out = b, q, k, v, device.Dense(l.y[:q.Rows*q.Cols], q.Cols)
	if c := l.cached; c != nil {
		c.kernel.Forward(l.out, q, k, v, c.cache, c.decoding.Sequences)
	} else {
		l.run(l.runForward)
	}
	return l.out.Data
}

// Backward sets the inputs' gradients.
func (l *Attention) Backward(b *model.Batch, dq, dk, dv device.Matrix, dy []float32) {
	l.batch, l.dq, l.dk, l.dv, l.dOut = b, dq, dk, dv, device.Dense(dy, dq.Cols)
	l.run(l.runBackward)
}

func (l *Attention) run(task func(thread, piece int)) {
	l.team.Run(l.batch.Samples*l.heads.Count/l.heads.Group, device.Work(l.q.Rows*l.q.Cols*l.context), task)
}

func (l *Attention) forward(thread, piece int) {
	count, group := l.heads.Count, l.heads.Group
	for i := piece * group; i < (piece+1)*group; i++ {
		s, h := i/count, i%count
		l.kernels[thread].Forward(l.head(l.out, s, h), l.lse[i*l.context:][:l.context],
			l.head(l.q, s, h), l.head(l.k, s, h/group), l.head(l.v, s, h/group), l.mask(s, h))
	}
}

func (l *Attention) backward(thread, piece int) {
	count, group := l.heads.Count, l.heads.Group
	for i := piece * group; i < (piece+1)*group; i++ {
		s, h := i/count, i%count
		l.kernels[thread].Backward(l.head(l.dq, s, h), l.head(l.dk, s, h/group), l.head(l.dv, s, h/group),
			l.head(l.dOut, s, h), l.lse[i*l.context:][:l.context],
			l.head(l.q, s, h), l.head(l.k, s, h/group), l.head(l.v, s, h/group), l.mask(s, h), h%group > 0)
	}
}

func (l *Attention) head(x device.Matrix, sample, h int) device.Matrix {
	return x.Block(sample*l.context, h*l.heads.Size, l.context, l.heads.Size)
}

func (l *Attention) mask(sample, h int) device.Mask {
	return l.drop.mask(l.batch, sample).Sub(uint64(l.heads.First + h))
}
