package drill_test

import (
	"context"
	"fmt"

	"github.com/waypost/waypost/drill"
)

func ExampleRun() {
	report, err := drill.Run(context.Background(), drill.Options{
		Subject:    drill.Train{File: "job.yaml", Set: []string{"mesh.fsdp=2"}},
		Scenarios:  []string{"preempt-one", "kill-worker"},
		Steps:      40,
		Executable: "waypost",
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, result := range report.Scenarios {
		fmt.Println(result.Name, result.Passed, result.StepsLost, result.Problems)
	}
	fmt.Println(report.Advice)
}

func ExampleScenarios() {
	first := drill.Scenarios()[0]
	fmt.Printf("%s: %s\n", first.Name, first.Description)
	// Output: preempt-one: SIGTERM to one worker, then a resume
}
