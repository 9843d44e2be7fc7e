package slurm_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/waypost/waypost/launch"
	"github.com/waypost/waypost/launch/slurm"
)

func ExampleScript() {
	job := &launch.Job{Name: "gpt2", Verb: "train", Dir: "/work", Out: "run", SecretFile: "/work/secret", MinNodes: 2, MaxNodes: 4}
	script, err := slurm.Script(job, slurm.Options{SbatchArgs: []string{"-p gpu", "--comment=run #2"}})
	if err != nil {
		log.Fatal(err)
	}
	header, _, _ := strings.Cut(script, "\n\n")
	fmt.Println(header)
	// Output:
	// #!/bin/bash
	// #SBATCH --job-name=gpt2
	// #SBATCH --nodes=2-4
	// #SBATCH --signal=USR1@120
	// #SBATCH --requeue
	// #SBATCH --open-mode=append
	// #SBATCH -p gpu
	// #SBATCH --comment="run #2"
}
