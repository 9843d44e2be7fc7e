// Package launchcmd is `waypost launch`.
package launchcmd

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/internal/exitcode"
	"github.com/waypost/waypost/launch"
	"github.com/waypost/waypost/launch/ssh"
)

// Command returns `waypost launch`.
func Command() *cobra.Command {
	return ui.Group("launch", "Start a job on many hosts through SSH, Slurm or Kubernetes",
		sshCommand(), slurmCommand(), k8sCommand(),
		&cobra.Command{
			Use: ssh.HostCommand, Hidden: true, Args: cobra.NoArgs,
			RunE: func(*cobra.Command, []string) error { return ssh.ServeHost() },
		})
}

// exit turns a launcher's result into a command's.
func exit(code int, err error) error {
	if _, misused := errors.AsType[launch.UsageError](err); misused {
		return ui.Usage(err)
	}
	switch {
	case err != nil:
		return ui.WithCode(max(code, exitcode.Failed), err)
	case code != exitcode.Done:
		return ui.Exit(code)
	}
	return nil
}

func failed(err error) error { return exit(exitcode.Done, err) }
