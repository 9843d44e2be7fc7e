package runcmd

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/agent/run"
	"github.com/waypost/waypost/cmd/cli/internal/jobrun"
	"github.com/waypost/waypost/coordinator"
)

// AgentCommand returns the hidden command with which a client starts an agent where there is none.
// Its standard input is the client's connection.
func AgentCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "agent", Hidden: true, Args: cobra.NoArgs}
	options, flags := run.AttachOptions{Starter: os.Stdin}, cmd.Flags()
	flags.StringVar(&options.Socket, "socket", "", "where this host's other ranks connect")
	flags.IntVar(&options.First, "first-rank", 0, "the first rank on this host")
	flags.IntVar(&options.Workers, "workers", 1, "the number of ranks on this host")
	flags.IntVar(&options.World, "world", 1, "the number of ranks in the job")
	out := flags.String("out", "", "the first manager's output")
	agentFlags := jobrun.AddFlags(cmd)
	agentFlags.SecretOptional = true

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// A scheduler may signal every process. The ranks pass that on, and the agent ends after them.
		signal.Ignore(syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1, syscall.SIGHUP, syscall.SIGPIPE)
		config, err := agentFlags.Config(*out)
		config.StartTimeout, config.Heartbeat, config.MaxRestarts = coordinator.DefaultStartTimeout, coordinator.DefaultLease, 0
		config.Events = func(e event.Event) {
			switch e.(type) {
			case event.Warning, event.Notice:
				fmt.Fprintln(cmd.ErrOrStderr(), "waypost:", e)
			}
		}
		if err != nil {
			return run.Refuse(options.Starter, err)
		}
		return run.Attach(cmd.Context(), config, options)
	}
	return cmd
}
