package trainer_test

import (
	"context"
	"fmt"
	"log"

	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/trainer"
	"github.com/waypost/waypost/trainer/arch"
	"github.com/waypost/waypost/trainer/data"
	"github.com/waypost/waypost/trainer/job"
)

// One device trains a small Llama. With more, each rank does the same on a goroutine of its own.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	j, err := job.Load(nil, nil, []string{
		"model.arch=llama", "model.layers=1", "model.width=16", "model.context=8", "model.vocab=16",
		"data.format=synthetic", "train.steps=100", "optimizer.lr=0.03", "mesh.data=1",
	})
	check(err)
	plan, err := arch.Plan(j, nil)
	check(err)
	corpus, err := data.Scan(ctx, j)
	check(err)
	samples := corpus.Open(ctx)
	defer samples.Close()

	segment, err := collectives.NewSegment(1, plan.SharedBytes())
	check(err)
	defer segment.Close()
	comm, err := collectives.Join(ctx, collectives.Config{Peers: make([]collectives.Peer, 1), Segment: segment})
	check(err)
	defer comm.Close()
	replica, err := trainer.NewReplica(plan, 0)
	check(err)
	check(replica.Start(comm, samples, trainer.Position{}))
	defer replica.Stop()

	current, next := plan.State(0, make([]float32, plan.StateSize(0))), plan.State(0, make([]float32, plan.StateSize(0)))
	current.Initialize()
	for range j.Train.Steps {
		result, err := replica.Step(next, current)
		check(err)
		current, next = next, current
		if result.Step == 1 || result.Step == j.Train.Steps {
			fmt.Printf("step %d: loss %.0f\n", result.Step, result.Loss)
		}
	}
	// Output:
	// step 1: loss 3
	// step 100: loss 1
}
