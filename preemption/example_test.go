package preemption_test

import (
	"context"
	"fmt"

	"github.com/waypost/waypost/preemption"
)

// Two ranks are at different steps when a round opens, and stop at the same one.
func Example() {
	gates, next := []*preemption.Gate{preemption.NewGate(10), preemption.NewGate(12)}, []int64{10, 12}

	const round = 1
	step := max(gates[0].Answer(round), gates[1].Answer(round)) // the coordinator's part
	for rank, gate := range gates {
		gate.Decide(round, step)
		for boundary := next[rank]; ; boundary++ { // the training loop
			if sync, _ := gate.Reach(context.Background(), boundary); sync {
				fmt.Println("rank", rank, "saves step", boundary)
				break
			}
		}
	}
	// Output:
	// rank 0 saves step 12
	// rank 1 saves step 12
}
