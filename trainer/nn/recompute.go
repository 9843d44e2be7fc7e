package nn

import "github.com/waypost/waypost/trainer/model"

// reuse is the memory that recomputed stages take turns in.
type reuse struct {
	on      bool                 // such a stage is being built
	count   int                  // the buffers that it has asked for
	buffers map[[2]int][]float32 // by count and width
	holder  *model.Stage         // whose activations they hold
}

func (b *Builder) reused(name string, width int) []float32 {
	b.reuse.count++
	key := [2]int{b.reuse.count, width}
	if _, ok := b.reuse.buffers[key]; !ok {
		b.reuse.buffers[key] = b.dev.Alloc(name, b.rows*width)
	}
	return b.reuse.buffers[key]
}

// Recomputable returns the stage that build makes, which must replace the activation *x
// by one of the given width. If the setup asks to recompute, only that result is kept: such
// stages share their layers' buffers, and each runs forward again before its backward pass.
func (b *Builder) Recomputable(x *[]float32, width int, build func() model.Stage) model.Stage {
	if !b.setup.Recompute {
		return build()
	}
	b.reuse.on, b.reuse.count = true, 0
	inner := build()
	b.reuse.on = false

	var input []float32
	stage, output := inner, b.Buffer(inner.Name, width)
	stage.Forward = func(batch *model.Batch, w [][]float32) {
		input, b.reuse.holder = *x, &inner
		inner.Forward(batch, w)
		*x = output[:copy(output, *x)]
	}
	stage.Backward = func(batch *model.Batch, w, grad [][]float32) {
		if b.reuse.holder != &inner {
			*x, b.reuse.holder = input, &inner
			inner.Forward(batch, w)
		}
		inner.Backward(batch, w, grad)
	}
	return stage
}
