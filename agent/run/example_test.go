package run_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/agent/run"
)

func Example() {
	program, err := run.New(run.Options{Workers: 2, Command: []string{"sh", "-c", "echo rank $RANK of $WORLD_SIZE"}})
	if err != nil {
		log.Fatal(err)
	}
	config := agent.Config{Job: "greeting", Grace: time.Minute, Heartbeat: time.Minute, Events: func(e event.Event) {
		if line, ok := e.(event.Output); ok {
			fmt.Println(line)
		}
	}}
	fmt.Println(agent.Run(context.Background(), config, func(context.Context) (agent.Program, error) { return program, nil }))
	// Unordered output:
	// [0] rank 0 of 2
	// [1] rank 1 of 2
	// done <nil>
}
