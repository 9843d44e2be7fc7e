package arch_test

import (
	"fmt"
	"log"

	"github.com/waypost/waypost/trainer/arch"
	"github.com/waypost/waypost/trainer/job"
)

func ExampleAdopt() {
	config := []byte(`{"model_type": "gpt2", "n_layer": 2, "n_embd": 32, "n_head": 2, "n_positions": 64}`)
	j := job.Default()
	j.Model.Init = "tiny"
	config, err := arch.Adopt(j, config)
	if err != nil {
		log.Fatal(err)
	}
	model, err := arch.Build(j, config)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(model.Sample().Targets, j.Model.Vocab)

	if err := j.Set("model.layers=3"); err != nil {
		log.Fatal(err)
	}
	_, err = arch.Adopt(j, config)
	fmt.Println(err)
	// Output:
	// 64 50257
	// model.layers is 3, but the model in tiny has 2; remove the key
}
