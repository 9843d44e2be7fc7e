// Package jobcmd is `waypost job`.
package jobcmd

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/connect"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/coordinator"
	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
)

// Command returns `waypost job`.
func Command() *cobra.Command {
	group := ui.Group("job", "Watch and steer running jobs",
		lsCommand(),
		onJob("status", "Show a job's step, hosts, ranks, last checkpoint and history", status),
		logsCommand(),
		saveCommand(),
		onJob("preempt", "Make a job save and exit with code 75, as a signal would", steer(coordinator.Preempt)),
		onJob("cancel", "Make a job save and stop for good; a second cancel does not wait for the save", steer(coordinator.Cancel)))
	group.Long = `Watch and steer running jobs.

Without --coordinator, these commands find your own jobs on this host.
The job's name may be left out where only one is running.`
	return group
}

// call is one run of a command on the job that it has found.
type call struct {
	connect.Found
	cmd    *cobra.Command
	asJSON bool
}

// report prints value as JSON, or else a line.
func (c call) report(value any, format string, args ...any) error {
	if c.asJSON {
		return ui.JSON(c.cmd.OutOrStdout(), value)
	}
	_, err := fmt.Fprintf(c.cmd.OutOrStdout(), format+"\n", args...)
	return err
}

func warner(cmd *cobra.Command) func(error) {
	return func(err error) { cmd.PrintErrln("waypost: skipping a job:", err) }
}

// onJob returns a command that acts on one job.
func onJob(verb, short string, run func(context.Context, call) error) *cobra.Command {
	cmd := &cobra.Command{
		Use:     verb + " [NAME]",
		Short:   short,
		Example: fmt.Sprintf("  waypost job %s --job gpt2\n  waypost job %[1]s --job gpt2 --coordinator a:7070,b:7070", verb),
		Args:    cobra.MaximumNArgs(1),
	}
	name := cmd.Flags().String("job", "", "the job's `NAME`")
	flags, asJSON := connect.AddFlags(cmd, connect.Patience), ui.JSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			if *name != "" && *name != args[0] {
				return ui.Usagef("two jobs are named, %q and %q: give one", *name, args[0])
			}
			*name = args[0]
		}
		ctx, cancel := context.WithCancel(cmd.Context())
		defer cancel()
		found, err := flags.Job(ctx, *name, warner(cmd))
		if err != nil {
			return err
		}
		return run(ctx, call{found, cmd, *asJSON})
	}
	return cmd
}

func steer(action coordinator.Action) func(context.Context, call) error {
	return func(ctx context.Context, c call) error {
		if _, err := c.Client.Steer(ctx, c.Name, action); err != nil {
			return err
		}
		return c.report(map[string]string{"job": c.Name, "requested": action.String()}, "asked job %s to %v at its next sync point", c.Name, action)
	}
}

func saveCommand() *cobra.Command {
	var wait time.Duration
	cmd := onJob("save", "Make a job save a checkpoint, and wait for the commit", func(ctx context.Context, c call) error {
		if wait <= 0 {
			return steer(coordinator.Save)(ctx, c)
		}
		ctx, cancel := context.WithTimeoutCause(ctx, wait, fmt.Errorf("no commit within %v: `waypost job status` shows who is awaited", wait))
		defer cancel()
		saved, err := c.Client.SaveNow(ctx, c.Name)
		if err != nil {
			return err
		}
		return c.report(saved, "saved step %d to %s", saved.Step, saved.URL)
	})
	cmd.Flags().DurationVar(&wait, "timeout", 30*time.Minute, "how long to wait for the commit; 0 only asks")
	return cmd
}

func logsCommand() *cobra.Command {
	var follow bool
	cmd := onJob("logs", "Print a job's recent log lines", func(ctx context.Context, c call) error {
		return c.Client.Logs(ctx, c.Name, follow, func(line *pb.LogLine) error {
			return c.report(connect.Plain(line), "%s %s: %s", clock(line.Time.AsTime()), line.Host, line.Text)
		})
	})
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the job ends")
	return cmd
}

func clock(t time.Time) string { return t.Local().Format(time.DateTime) }
