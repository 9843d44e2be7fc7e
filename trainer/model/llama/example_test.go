package llama_test

import (
	"fmt"

	"github.com/waypost/waypost/trainer/model/llama"
)

func Example() {
	m, err := llama.New(llama.Config{Layers: 2, Width: 96, Heads: 6, KVHeads: 2, Context: 64, Vocab: 256, Tied: true})
	if err != nil {
		panic(err)
	}
	for _, p := range m.Groups()[1][1:5] {
		fmt.Println(p.Name, p.Shape)
	}
	// Output:
	// model.layers.0.self_attn.q_proj.weight [96 96]
	// model.layers.0.self_attn.k_proj.weight [32 96]
	// model.layers.0.self_attn.v_proj.weight [32 96]
	// model.layers.0.self_attn.o_proj.weight [96 96]
}
