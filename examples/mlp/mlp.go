package main

import (
	"fmt"
	"math"

	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/nn"
)

// An mlp is some hidden layers and a softmax over the classes.
type mlp struct {
	layers, width int
	dropout       float64
}

// A sample is a point and its class.
func (mlp) Sample() model.Sample { return model.Sample{Features: inputs, Tokens: 1, Targets: 1} }

func (m mlp) inputWidth(layer int) int {
	if layer == 0 {
		return inputs
	}
	return m.width
}

// The head is group 0, and each hidden layer has a group of its own, so that under mesh.fsdp a
// device holds only the layer in use whole.
func (m mlp) Groups() [][]model.Param {
	groups := [][]model.Param{{{Name: "head.weight", Shape: []int{classes, m.width}, Std: 0.02}}}
	for i := range m.layers {
		in := m.inputWidth(i)
		groups = append(groups, []model.Param{
			{Name: fmt.Sprintf("hidden.%d.weight", i), Shape: []int{in, m.width}, Std: float32(math.Sqrt(2 / float64(in)))},
			{Name: fmt.Sprintf("hidden.%d.bias", i), Shape: []int{m.width}},
		})
	}
	return groups
}

func (m mlp) Plan(dev *device.Device, setup model.Setup) []model.Stage {
	build := nn.NewBuilder(dev, setup, 1)
	var x []float32 // the activation between two stages
	dx, inner := build.Buffer("gradient", m.width), build.Buffer("gradient.inner", m.width)

	var stages []model.Stage
	for i := range m.layers {
		name := fmt.Sprint("hidden.", i)
		linear, gelu := build.Linear(name, m.inputWidth(i), m.width), build.GELU(name+".gelu", m.width)
		drop := nn.Dropout{Rate: m.dropout, Site: i}
		stages = append(stages, model.Stage{
			Name: name, Group: 1 + i,
			Forward: func(b *model.Batch, w [][]float32) {
				if i == 0 {
					x = b.Features
				}
				x = gelu.Forward(linear.Forward(x, w[0], w[1], nil))
				x = drop.Apply(b, x, x)
			},
			Backward: func(b *model.Batch, w, grad [][]float32) {
				dx, inner := dx[:b.Samples*m.width], inner[:b.Samples*m.width]
				gelu.Backward(inner, drop.Apply(b, dx, dx))
				if i == 0 {
					dx = nil // the data needs no gradient
				}
				linear.Backward(dx, grad[0], grad[1], inner, w[0])
			},
		})
	}

	head := build.Classifier("head", m.width, classes)
	return append(stages, model.Stage{
		Name: "head",
		Forward: func(b *model.Batch, w [][]float32) {
			if b.Eval {
				b.Loss = head.Loss(nil, nil, x, w[0], b.Tokens)
			}
		},
		Backward: func(b *model.Batch, w, grad [][]float32) {
			b.Loss = head.Loss(dx[:len(x)], grad[0], x, w[0], b.Tokens)
		},
	})
}
