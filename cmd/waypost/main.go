// Waypost trains models on machines that get taken away, and manages their checkpoints.
package main

import (
	"os"

	"github.com/waypost/waypost/cmd/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:]))
}
