package cli_test

import (
	"fmt"

	"github.com/waypost/waypost/cmd/cli"
)

// A main function passes os.Args[1:], and exits with the result.
func ExampleMain() {
	fmt.Println("exit code", cli.Main([]string{"plan", "--set", "mesh.fsdp=0"}))
	// Output: exit code 2
}
