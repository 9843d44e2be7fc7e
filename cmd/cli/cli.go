// Package cli is waypost's command line: flags, output and exit codes.
package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/complete"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/internal/exitcode"
)

// Main runs the command that args name and returns the process's exit code.
func Main(args []string) int {
	root := rootCommand()
	root.SetArgs(args)
	if len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) {
		complete.Install(root)
	}
	parsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(checkRequired(cmd), cmd.ValidateFlagGroups())
		parsed = err == nil
		return err
	}
	cmd, err := root.ExecuteC()
	if err == nil {
		return exitcode.Done
	}
	if !parsed {
		fmt.Fprintf(os.Stderr, "waypost: %v\nRun '%s --help' for usage.\n", err, cmd.CommandPath())
		return exitcode.Usage
	}
	if message := err.Error(); message != "" {
		fmt.Fprintln(os.Stderr, "waypost:", message)
	}
	return ui.ExitCode(err)
}
