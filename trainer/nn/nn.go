// Package nn is a library of layers with explicit forward and backward passes.
//
// A layer allocates its output and whatever its backward pass needs when it is
// built, for a largest number of rows; running it allocates nothing. Activations
// are flat slices of rows, and a call may bring fewer rows than planned. Forward
// remembers its input, which must stay unchanged until Backward. Layers hold no
// parameters: each call is handed them, since the trainer moves them about. The
// gradient of a parameter may be nil, and is then not computed.
package nn

import (
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
)

// A Builder makes layers on one device. They share scratch memory, so they must
// all be called from one goroutine. They spread their work over the device's threads.
type Builder struct {
	dev       *device.Device
	setup     model.Setup
	rows      int
	work      *device.Workspace
	attention map[[2]int][]*device.Attention    // by context and head size
	paged     map[[3]int]*device.PagedAttention // by context, group and head size
	spare     map[int][]float32                 // by length
	reuse     reuse
}

// NewBuilder returns a builder of layers that take perSample rows for each sample.
func NewBuilder(dev *device.Device, setup model.Setup, perSample int) *Builder {
	rows := setup.Samples * perSample
	if setup.Decoding != nil {
		rows = setup.Decoding.Rows
	}
	return &Builder{
		dev: dev, setup: setup, rows: rows, work: device.NewWorkspace(dev, "scratch.matmul"),
		attention: map[[2]int][]*device.Attention{}, paged: map[[3]int]*device.PagedAttention{},
		spare: map[int][]float32{}, reuse: reuse{buffers: map[[2]int][]float32{}},
	}
}

// Buffer allocates width elements for each row.
func (b *Builder) Buffer(name string, width int) []float32 {
	if b.reuse.on {
		return b.reused(name, width)
	}
	return b.dev.Alloc(name, b.rows*width)
}

// discard returns a place for results that nobody reads.
func (b *Builder) discard(n int) []float32 {
	if _, ok := b.spare[n]; !ok {
		b.spare[n] = b.dev.Alloc("scratch.frozen", n)
	}
	return b.spare[n]
}

// orElse returns grad, or spare if the parameter is frozen.
func orElse(grad, spare []float32) []float32 {
	if grad == nil {
		return spare
	}
	return grad
}
