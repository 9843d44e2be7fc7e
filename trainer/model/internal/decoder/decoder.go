// Package decoder is what transformers that predict the next token have in common: a residual
// stream that every device of the tensor axis holds whole, and branches that are split over it.
package decoder

import (
	"fmt"

	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/nn"
)

// Sample describes the sample of a model with this context.
func Sample(context int) model.Sample { return model.Sample{Tokens: context + 1, Targets: context} }

// CheckSplit refuses a tensor axis that does not give each device as many heads as the others,
// some of the MLP and some of the vocabulary.
func CheckSplit(size, heads, inner, vocab int) error {
	if heads%size != 0 {
		return fmt.Errorf("it must divide the model's %d heads", heads)
	}
	last := model.Axis{Index: size - 1, Size: size}
	if _, n := last.Share(inner); n == 0 {
		return fmt.Errorf("that leaves a device none of the MLP's width of %d", inner)
	}
	if _, n := last.Share(vocab); n == 0 {
		return fmt.Errorf("that leaves a device none of the vocabulary of %d", vocab)
	}
	return nil
}

// Summed returns the elements that a pass sums over the tensor axis: the stream after the
// embedding, the head and each of a layer's two branches, both ways, and the head's totals.
func Summed(setup model.Setup, layers, context, width int) int64 {
	streams := 2 + 4*layers
	if setup.Recompute {
		streams += 2 * (layers - 1)
	}
	return int64(setup.Samples) * int64(context) * int64(streams*width+setup.Tensor.Size+1)
}

// A Stream is what the stages of one device share. Buffers have a row per token.
type Stream struct {
	Build *nn.Builder
	Axis  model.Axis

	Inputs, Targets []int32
	X, DX           []float32 // the stream at the current stage, and its gradient
	Narrow          []float32 // a gradient within a stage, as wide as the stream

	decodes        bool
	context, width int
	sites          int // dropouts made so far
}

// NewStream allocates a stream.
func NewStream(dev *device.Device, setup model.Setup, context, width int) *Stream {
	build, rows := nn.NewBuilder(dev, setup, context), setup.Samples*context
	if setup.Decoding != nil {
		return &Stream{Build: build, decodes: true}
	}
	return &Stream{
		Build: build, Axis: setup.Tensor, context: context, width: width,
		Inputs: dev.AllocInt32("inputs", rows), Targets: dev.AllocInt32("targets", rows),
		DX: build.Buffer("gradient.stream", width), Narrow: build.Buffer("gradient.narrow", width),
	}
}

// Site returns a dropout that is independent of all others.
func (s *Stream) Site(rate float64) nn.Dropout {
	s.sites++
	return nn.Dropout{Rate: rate, Site: s.sites}
}

// Begin fits the buffers to the batch, and splits its tokens.
func (s *Stream) Begin(b *model.Batch) {
	if s.decodes {
		s.Inputs = b.Tokens
		return
	}
	rows := b.Samples * s.context
	s.Inputs, s.Targets = s.Inputs[:rows], s.Targets[:rows]
	s.DX, s.Narrow = s.DX[:rows*s.width], s.Narrow[:rows*s.width]
	for i := range b.Samples {
		sample := b.Tokens[i*(s.context+1):][:s.context+1]
		copy(s.Inputs[i*s.context:], sample[:s.context])
		copy(s.Targets[i*s.context:], sample[1:])
	}
}

// Join ends a branch: the stream becomes stream + dropout(last(y)), where each device of the axis
// has a part of y. Without dropout the sum is part of the first device's product.
func (s *Stream) Join(b *model.Batch, last *nn.Linear, drop nn.Dropout, y, weight, bias []float32) {
	residual := s.X
	if s.Axis.Index > 0 {
		bias = nil
	}
	if s.Axis.Index > 0 || drop.Active(b) {
		residual = nil
	}
	y = last.Forward(y, weight, bias, residual)
	s.Axis.Sum(y)
	if drop.Active(b) {
		device.Add(y, drop.Apply(b, y, y), s.X)
	}
	s.X = y
}

// End gives the stream to the head, if no backward pass follows.
func (s *Stream) End(b *model.Batch, head *nn.Classifier, weight []float32) {
	if s.decodes {
		head.Predict(s.X, weight)
	} else if b.Eval {
		b.Loss = head.Loss(nil, nil, s.X, weight, s.Targets)
	}
}

// Part returns piece i of x, which holds n equal pieces. It is nil if x is.
func Part(x []float32, i, n int) []float32 { return x[i*len(x)/n : (i+1)*len(x)/n] }
