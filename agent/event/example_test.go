package event_test

import (
	"fmt"
	"math"

	"github.com/waypost/waypost/agent/event"
)

func ExampleJSON() {
	for _, e := range []event.Event{
		event.Step{Step: 7, Loss: event.Number(math.NaN()), GradNorm: 2.5, Seconds: 0.5, Tokens: 2048, Skipped: true},
		event.End{Outcome: "preempted", Step: 7},
	} {
		line, err := event.JSON(e)
		fmt.Println(string(line), err)
	}
	// Output:
	// {"event":"step","step":7,"loss":null,"grad_norm":2.5,"seconds":0.5,"tokens":2048,"skipped":true} <nil>
	// {"event":"preempted","step":7} <nil>
}
