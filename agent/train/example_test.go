package train_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/waypost/waypost/agent/train"
	"github.com/waypost/waypost/trainer/job"
)

// New checks a job before anything starts. The result is for agent.Run, in an executable that
// calls Work when its argument is WorkerCommand.
func ExampleNew() {
	out, err := os.MkdirTemp("", "run")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(out)
	j, err := job.Load(nil, nil, []string{"data.format=synthetic", "mesh.data=2"})
	if err != nil {
		log.Fatal(err)
	}
	for _, hosts := range []int{2, 3} {
		_, err := train.New(context.Background(), j, train.Options{Out: out, MinHosts: hosts})
		fmt.Println(hosts, "hosts fit:", err == nil)
	}
	// Output:
	// 2 hosts fit: true
	// 3 hosts fit: false
}
