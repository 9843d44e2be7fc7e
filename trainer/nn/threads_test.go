package nn_test

import (
	"testing"

	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/model/gpt2"
	"github.com/waypost/waypost/trainer/model/llama"
)

// The sizes are large enough for every kind of layer to be shared out.
func TestAPassOnThreadsAllocatesNothing(t *testing.T) {
	const width, context = 128, 128
	first, err := gpt2.New(gpt2.Config{Layers: 1, Width: width, Heads: 2, Context: context, Vocab: 256})
	if err != nil {
		t.Fatal(err)
	}
	second, err := llama.New(llama.Config{Layers: 1, Width: width, Heads: 2, Context: context, Vocab: 256})
	if err != nil {
		t.Fatal(err)
	}
	for _, m := range []model.Model{first, second} {
		dev := device.New(0)
		dev.SetThreads(3)
		stages, batch := m.Plan(dev, model.Setup{Samples: 2}), &model.Batch{Tokens: make([]int32, 2*(context+1)), Samples: 2}
		var w, grad [2][][]float32
		for g, group := range m.Groups() {
			for _, p := range group {
				w[g], grad[g] = append(w[g], make([]float32, p.Size())), append(grad[g], make([]float32, p.Size()))
			}
		}
		if n := testing.AllocsPerRun(10, func() {
			for _, s := range stages {
				s.Forward(batch, w[s.Group])
			}
			for i := range stages {
				s := stages[len(stages)-1-i]
				s.Backward(batch, w[s.Group], grad[s.Group])
			}
		}); n > 0 {
			t.Errorf("%T: %v allocations in a pass", m, n)
		}
	}
}
