package ssh_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/waypost/waypost/launch"
	"github.com/waypost/waypost/launch/ssh"
)

func ExampleParseHosts() {
	fmt.Println(ssh.ParseHosts("a, me@b=10.0.0.2  # its internal address"))
	// Output: [{a } {me@b 10.0.0.2}] <nil>
}

func ExampleRun() {
	job := &launch.Job{Name: "gpt2", Verb: "train", Dir: "/work", JobFile: "/work/job.yaml", Out: "gs://bucket/gpt2"}
	code, err := ssh.Run(context.Background(), job, ssh.Options{
		Hosts: []ssh.Host{{Name: "a"}, {Name: "b"}}, Binary: "/usr/local/bin/waypost", Stdout: os.Stdout, Stderr: os.Stderr,
	})
	if err != nil {
		log.Print(err)
	}
	os.Exit(code)
}
