package weights_test

import (
	"context"
	"fmt"
	"log"

	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/trainer/arch"
	"github.com/waypost/waypost/trainer/weights"
)

func Example() {
	ctx := context.Background()
	source, err := weights.Open(ctx, "../../e2e/train/testdata/llama-adamw/init")
	if err != nil {
		log.Fatal(err)
	}
	defer source.Close()
	m, err := arch.Load(source.Config, 0)
	if err == nil {
		err = source.Match(m)
	}
	if err != nil {
		log.Fatal(err)
	}
	param := m.Groups()[0][0]
	values := make([]float32, param.Size())
	fmt.Println(param.Name, param.Shape, source.ReadParam(ctx, param, sharding.Whole(param.Shape), values))
	// Output: model.embed_tokens.weight [128 32] <nil>
}
