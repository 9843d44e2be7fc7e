package gpt2_test

import (
	"fmt"

	"github.com/waypost/waypost/trainer/model/gpt2"
)

// Hugging Face's defaults describe the smallest published GPT-2.
func Example() {
	cfg, err := gpt2.ParseConfig([]byte(`{"model_type": "gpt2"}`))
	if err != nil {
		panic(err)
	}
	m, err := gpt2.New(cfg)
	if err != nil {
		panic(err)
	}
	total := 0
	for _, group := range m.Groups() {
		for _, p := range group {
			total += p.Size()
		}
	}
	fmt.Println(total, "parameters")
	// Output: 124439808 parameters
}
