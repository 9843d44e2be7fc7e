package agent_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/coordinator"
)

// secondTry is a program that fails in its first generation and finishes in its second.
type secondTry struct{}

func (secondTry) Settings() map[string]string { return nil }
func (secondTry) Close()                      {}

func (secondTry) Run(_ *agent.Host, generation *coordinator.Generation) error {
	if generation.Number == 1 {
		return errors.New("a worker died")
	}
	return generation.Finish(generation.Context(), coordinator.Done, 7)
}

func ExampleRun() {
	config := agent.Config{Job: "example", MaxRestarts: 1, Heartbeat: time.Minute, Events: func(e event.Event) { fmt.Println(e) }}
	fmt.Println(agent.Run(context.Background(), config, func(context.Context) (agent.Program, error) { return secondTry{}, nil }))
	// Output:
	// recovering: a worker died
	// done at step 7
	// done <nil>
}
