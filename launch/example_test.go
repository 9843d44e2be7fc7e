package launch_test

import (
	"fmt"

	"github.com/waypost/waypost/launch"
)

func Example() {
	job := &launch.Job{Name: "gpt2", Verb: "train", Dir: "/work", Out: "run", Data: []string{"/work/my book.txt"}}
	fmt.Println(launch.Quote(job.Args(nil, launch.NodesFlag(2, 4))...))
	// Output: train --job=gpt2 --out=/work/run '--data=/work/my book.txt' --nodes=2:4
}
