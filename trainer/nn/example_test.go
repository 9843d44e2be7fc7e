package nn_test

import (
	"fmt"

	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/nn"
)

// A network with one hidden layer learns exclusive or.
func Example() {
	const rows, inputs, width, classes = 4, 2, 16, 2
	dev := device.New(0)
	build := nn.NewBuilder(dev, model.Setup{Samples: rows}, 1)
	hidden, gelu, head := build.Linear("hidden", inputs, width), build.GELU("gelu", width), build.Classifier("head", width, classes)
	d := build.Buffer("gradient", width)

	var w, grad [][]float32
	for i, p := range []model.Param{
		{Name: "hidden.weight", Shape: []int{inputs, width}, Std: 0.5},
		{Name: "hidden.bias", Shape: []int{width}},
		{Name: "head.weight", Shape: []int{classes, width}, Std: 0.5},
	} {
		w, grad = append(w, dev.Alloc(p.Name, p.Size())), append(grad, dev.Alloc(p.Name+".grad", p.Size()))
		p.Fill(w[i], 1, 0)
	}

	x, labels := []float32{0, 0, 0, 1, 1, 0, 1, 1}, []int32{0, 1, 1, 0}
	var loss float64
	for range 500 {
		y := gelu.Forward(hidden.Forward(x, w[0], w[1], nil))
		loss = head.Loss(d, grad[2], y, w[2], labels)
		gelu.Backward(d, d)
		hidden.Backward(nil, grad[0], grad[1], d, w[0])
		for i := range w {
			device.SGD(w[i], nil, w[i], nil, grad[i], device.SGDStep{LR: 0.5, GradScale: 1.0 / rows})
		}
	}
	fmt.Println("learnt:", loss/rows < 0.01)
	// Output: learnt: true
}
