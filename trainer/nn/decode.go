package nn

import (
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
)

// This file is what layers do instead when the setup has a [model.Decoding].

// A fixedWeight is packed when it is first used.
type fixedWeight struct {
	decoding *model.Decoding
	packed   *device.Packed
	set      bool
}

// fixedWeight returns nil unless the pass decodes.
func (b *Builder) fixedWeight(name string, in, out int) *fixedWeight {
	if b.setup.Decoding == nil {
		return nil
	}
	return &fixedWeight{decoding: b.setup.Decoding, packed: device.NewPacked(b.dev, name+".packed", in, out)}
}

func (f *fixedWeight) get(weight device.Matrix, transposed bool) *device.Packed {
	if !f.set {
		f.set = true
		f.packed.Set(weight, transposed)
		f.decoding.Copied(weight.Data)
	}
	return f.packed
}

// Predict sets the logits of a decoding pass, from each sequence's last row of x. It spoils x.
func (l *Classifier) Predict(x, weight []float32) {
	d, in, end := l.fixed.decoding, device.Dense(x, l.width), 0
	for i, s := range d.Sequences {
		end += s.Tokens
		copy(in.Row(i), in.Row(end-1))
	}
	n := len(d.Sequences)
	d.Logits = l.logits.Block(0, 0, n, l.logits.Cols)
	l.work.MatMulPacked(d.Logits, in.Block(0, 0, n, l.width), l.fixed.get(device.Dense(weight, l.width), true), nil, device.Matrix{})
}

// cached is an attention layer's part in decoding.
type cached struct {
	decoding *model.Decoding
	kernel   *device.PagedAttention
	cache    *device.Cache
}

func (b *Builder) cached(name string, context int, heads Heads) *cached {
	d, group := b.setup.Decoding, heads.Group
	shape := [3]int{context, group, heads.Size}
	if b.paged[shape] == nil {
		b.paged[shape] = device.NewPagedAttention(b.dev, "scratch.attention", context, group, heads.Size)
	}
	return &cached{d, b.paged[shape], device.NewCache(b.dev, name+".cache", d.Pages, heads.Count/group, heads.Size)}
}

// Position returns the place in its sample, or its sequence, of a row of the current pass.
func (b *Builder) Position(row int) int {
	if d := b.setup.Decoding; d != nil {
		return d.Positions[row]
	}
	return row % (b.rows / b.setup.Samples)
}
