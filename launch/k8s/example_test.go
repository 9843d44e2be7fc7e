package k8s_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/waypost/waypost/launch"
	"github.com/waypost/waypost/launch/k8s"
)

func ExampleManifests() {
	job := &launch.Job{Name: "gpt2", Verb: "run", Program: []string{"python", "train.py"}, MinNodes: 4, MaxNodes: 4}
	text, err := k8s.Manifests(job, k8s.Options{Image: "registry.example/trainer:1"})
	if err != nil {
		log.Fatal(err)
	}
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "kind:") {
			fmt.Print(line)
		}
	}
	// Output:
	// kind: ServiceAccount
	// kind: Secret
	// kind: Service
	// kind: Job
}
