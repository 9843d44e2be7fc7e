package checkpoint_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A program that resumes where it stopped.
func Example() {
	out, err := os.MkdirTemp("", "run")
	check(err)
	defer os.RemoveAll(out)

	train := func(until int64) {
		ctx := context.Background()
		weights, rate := make([]float32, 6), 0.5
		state := map[string]any{"weights": tensor.Of(weights, 2, 3), "rate": &rate}

		manager, err := checkpoint.NewManager(ctx, out, checkpoint.Options{Keep: checkpoint.Keep{Last: 2}})
		check(err)
		restored, err := manager.Restore(ctx, state, checkpoint.RestoreOptions{})
		check(err)
		fmt.Println("from step", restored.Step, weights[0], rate)

		for step := restored.Step + 1; step <= until; step++ {
			weights[0], rate = weights[0]+1, rate/2
			_, err := manager.SaveAsync(ctx, step, state, checkpoint.SaveOptions{})
			check(err)
		}
		check(manager.Close())
	}
	train(3)
	train(5)
	// Output:
	// from step 0 0 0.5
	// from step 3 3 0.0625
}

// Rows saved by two ranks are loaded as columns by one rank of three.
func ExampleReader_Load() {
	out, err := os.MkdirTemp("", "run")
	check(err)
	defer os.RemoveAll(out)
	ctx := context.Background()

	manager, err := checkpoint.NewManager(ctx, out, checkpoint.Options{Mesh: sharding.Mesh{{Name: "fsdp", Size: 2}}})
	check(err)
	rows := sharding.Shard(0, "fsdp")
	_, err = manager.Save(ctx, 1, checkpoint.Ranks{
		0: map[string]any{"w": tensor.Of([]float32{1, 2, 3}, 2, 3).With(rows)},
		1: map[string]any{"w": tensor.Of([]float32{4, 5, 6}, 2, 3).With(rows)},
	}, checkpoint.SaveOptions{})
	check(err)
	check(manager.Close())

	reader, err := checkpoint.Open(ctx, out+"@1")
	check(err)
	defer reader.Close()
	column := make([]float32, 2)
	template := map[string]any{"w": tensor.Of(column, 2, 3).With(sharding.Shard(1, "tensor"))}
	_, err = reader.Load(ctx, template, checkpoint.LoadOptions{Mesh: sharding.Mesh{{Name: "tensor", Size: 3}}, Rank: 2})
	check(err)
	fmt.Println(column)
	// Output: [3 6]
}
