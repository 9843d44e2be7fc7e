package jobrun

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/internal/exitcode"
	"github.com/waypost/waypost/preemption"
)

// Run prepares a program and takes part in its job, printing the events. Signals are notices from
// the start, so one that comes while prepare runs is served too.
func Run(cmd *cobra.Command, config agent.Config, asJSON bool, prepare func(context.Context) (agent.Program, error)) error {
	ctx := cmd.Context()
	// A closed terminal, or a reader of the output that has gone (Ctrl-C ends `| tee` too), must not
	// kill the job before it has saved.
	abandoned := make(chan os.Signal, 1)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // workers would inherit Ignore
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(abandoned, syscall.SIGHUP)
	}
	config.Sources = append(config.Sources, preemption.Signals(ctx, config.Grace), preemption.Source{
		Name: "the terminal",
		Wait: func(ctx context.Context) (preemption.Notice, error) {
			select {
			case received := <-abandoned:
				return preemption.Notice{Source: received.String(), Deadline: time.Now().Add(config.Grace)}, nil
			case <-ctx.Done():
				return preemption.Notice{}, ctx.Err()
			}
		},
	})
	output := newPrinter(cmd.OutOrStdout(), cmd.ErrOrStderr(), asJSON, func() {
		select {
		case abandoned <- syscall.SIGPIPE:
		default:
		}
	})
	defer output.close()
	config.Events = output.print

	outcome, err := agent.Run(ctx, config, prepare)
	supervised, _ := cmd.Flags().GetBool(supervisedFlag) // AddFlags has added it
	switch {
	case outcome == coordinator.Preempted:
		return ui.Exit(exitcode.Preempted)
	case outcome == coordinator.Cancelled && supervised:
		return ui.Exit(exitcode.Cancelled)
	case outcome == coordinator.Cancelled:
		return ui.Exit(exitcode.Failed)
	case supervised && len(config.Coordinator) == 0 && errors.Is(err, coordinator.ErrUnreachable):
		return ui.WithCode(exitcode.Preempted, err)
	}
	return err
}
