// Package profilecmd is `waypost profile`.
package profilecmd

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/cmd/cli/internal/connect"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/internal/profile"
	"github.com/waypost/waypost/internal/trace"
)

// Command returns `waypost profile`.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "profile",
		Short: "Capture all ranks of a running job, and say where the time goes",
		Long: `Capture all ranks of a running job on one clock, say where the time goes and what to change,
and write a Chrome trace, which https://ui.perfetto.dev opens.

A capture is made of whole steps, and has at least one.`,
		Example: `  waypost profile --job gpt2 --duration 2s --output trace.json
  waypost profile --steps 5 --coordinator a:7070,b:7070`,
		Args: ui.Args(),
	}
	var order trace.Order
	job := cmd.Flags().String("job", "", "the job's `NAME` (default: the one that is running)")
	cmd.Flags().DurationVar(&order.Duration, "duration", 2*time.Second, "how long to capture")
	cmd.Flags().Int64Var(&order.Steps, "steps", 0, "capture `N` steps, in place of a duration")
	output := cmd.Flags().StringP("output", "o", "trace.json", "the `FILE` for the trace")
	timeout := cmd.Flags().Duration("timeout", 30*time.Minute, "how long to wait for the steps, beyond the duration")
	reach, asJSON := connect.AddFlags(cmd, connect.Patience), ui.JSONFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("duration", "steps")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if order.Duration < 0 || cmd.Flags().Changed("steps") && order.Steps < 1 {
			return ui.Usagef("--duration cannot be negative, and --steps must be at least 1")
		} else if order.Steps > 0 {
			order.Duration = 0
		}
		if err := CheckOutput(*output); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeoutCause(cmd.Context(), order.Duration+*timeout, fmt.Errorf("no capture within --timeout (%v)", *timeout))
		defer cancel()
		found, err := reach.Job(ctx, *job, func(err error) { cmd.PrintErrln("waypost: skipping a job:", err) })
		if err != nil {
			return err
		} else if found.End != nil {
			return fmt.Errorf("job %q has ended (%s); to profile a short job, run it with --profile FILE", found.Name, found.State)
		}
		capture, err := profile.Take(ctx, found.Client, found.Name, order)
		if err != nil {
			return fmt.Errorf("profile job %q: %w", found.Name, err)
		}
		if err := profile.Write(*output, capture); err != nil {
			return err
		}
		result := event.Profile{Path: *output, Report: capture.Report()}
		if *asJSON {
			return ui.JSON(cmd.OutOrStdout(), result)
		}
		_, err = fmt.Fprintln(cmd.OutOrStdout(), result)
		return err
	}
	return cmd
}

// CheckOutput refuses, before any capture, a path that cannot take a trace.
func CheckOutput(path string) error {
	if info, err := os.Stat(path); path == "" || err == nil && info.IsDir() {
		return ui.Usagef("the trace needs the name of a file, not %q", path)
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return ui.Usagef("the folder for the trace: %w", err)
	}
	return nil
}
