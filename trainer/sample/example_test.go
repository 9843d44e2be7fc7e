package sample_test

import (
	"context"
	"fmt"
	"log"

	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/model/gpt2"
	"github.com/waypost/waypost/trainer/sample"
)

func Example() {
	ctx := context.Background()
	m, err := gpt2.New(gpt2.Config{Layers: 1, Width: 16, Heads: 2, Context: 8, Vocab: 256})
	if err != nil {
		log.Fatal(err)
	}
	// Package weights reads trained ones.
	untrained := func(_ context.Context, p model.Param, dst []float32) error {
		p.Fill(dst, 0, 0)
		return nil
	}
	sampler, err := sample.New(ctx, m, untrained, 1, 0)
	if err != nil {
		log.Fatal(err)
	}
	results, err := sampler.Generate(ctx, [][]int32{{1, 2}, {1, 2, 3, 4, 5}}, sample.Options{Tokens: 4, Temperature: 1})
	if err != nil {
		log.Fatal(err)
	}
	for _, result := range results {
		fmt.Println(len(result.Tokens), result.End)
	}
	// Output:
	// 4 length
	// 3 context
}
