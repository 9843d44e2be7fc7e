// Command bucket runs another command beside a Cloud Storage emulator that delays each request by 50 ms.
package main

import (
	"log"
	"os"
	"os/exec"
	"time"

	"github.com/waypost/waypost/storage/gcstest"
)

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: bucket COMMAND...")
	}
	server := gcstest.New()
	server.Inject(func(gcstest.Request) gcstest.Fault {
		time.Sleep(50 * time.Millisecond)
		return gcstest.Pass
	})
	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), gcstest.HostVariable+"="+server.Host()), os.Stdout, os.Stderr
	err := cmd.Run()
	if server.Close(); err != nil {
		log.Fatal(err)
	}
}
