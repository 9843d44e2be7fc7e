package coordinator_test

import (
	"context"
	"fmt"
	"log"

	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/coordinator/server"
	"github.com/waypost/waypost/preemption"
)

// A host joins a job, gets a notice, and stops at a sync point.
func Example() {
	ctx := context.Background()
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	embedded, err := server.Embed(server.EmbedOptions{})
	check(err)
	defer embedded.Close()
	client, err := coordinator.New(coordinator.Options{Addresses: []string{embedded.LocalAddress()}})
	check(err)
	defer client.Close()

	session, err := client.Join(ctx, coordinator.JoinOptions{Job: "demo", Host: "here"})
	check(err)
	defer session.Close()
	generation, err := session.Next(ctx)
	check(err)

	check(session.Notice(ctx, preemption.Notice{Source: "SIGTERM"}))
	for {
		view, changed := session.View()
		switch round := view.Round; {
		case view.End != nil:
			fmt.Println(view.End.Outcome, "at step", view.End.Step, "by", view.End.Cause)
			return
		case round != nil && !round.Decided:
			check(generation.Answer(ctx, round.ID, 117)) // from the ranks' preemption.Gate
		case round != nil:
			fmt.Println("run to step", round.Step, "and save, to", round.Action)
			check(generation.Complete(ctx, round.ID))
		}
		<-changed
	}
	// Output:
	// run to step 117 and save, to preempt
	// preempted at step 117 by SIGTERM on here
}
