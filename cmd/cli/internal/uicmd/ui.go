// Package uicmd is `waypost ui`.
package uicmd

import (
	"context"
	"fmt"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/connect"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/internal/dashboard"
	"github.com/waypost/waypost/storage"
)

// Command returns `waypost ui`.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ui [OUT]",
		Short: "Serve the dashboard of a run's output, a running job or a cluster",
		Long: `Serve the dashboard until Ctrl-C, and print its link.

With OUT it shows the run stored there. With --coordinator it shows that cluster,
and otherwise your job on this host.`,
		Example: `  waypost ui run
  waypost ui --job gpt2
  waypost ui --coordinator a:7070,b:7070 --listen 8080`,
		Args: cobra.MaximumNArgs(1),
	}
	job := cmd.Flags().String("job", "", "show only the job of this `NAME`")
	page := connect.NamePageFlags(cmd, "listen", "steer", "serve at `[HOST:]PORT` (default: a free port on 127.0.0.1)")
	reach, asJSON := connect.AddFlags(cmd, connect.Patience), ui.JSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		ctx, release := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
		defer release()
		options, steering := dashboard.Options{Job: *job}, page.Steering()
		if options.Address, err = page.Address(); err != nil {
			return err
		}
		switch {
		case options.Address == "":
			return ui.Usagef("--listen is off, which leaves nothing to do")
		case len(args) > 0 && (*job != "" || len(reach.Addresses) > 0):
			return ui.Usagef("give OUT for a stored run, or --job or --coordinator for a running one, but not both")
		case len(args) > 0:
			options.Out, err = locate(ctx, args[0])
		case len(reach.Addresses) > 0:
			if options.Client, err = reach.Client(); err == nil {
				defer options.Client.Close()
				secret, _ := reach.Secret() // Client has loaded it
				steering = steering && (secret == nil || !secret.IsReadOnly())
				_, err = options.Client.Jobs(ctx)
			}
		default:
			var found connect.Found
			found, err = reach.Job(ctx, *job, func(err error) { cmd.PrintErrln("waypost: skipping a job:", err) })
			options.Client, options.Job = found.Client, found.GetName()
		}
		if err != nil {
			return err
		}
		server, err := dashboard.Serve(options)
		if err != nil {
			return fmt.Errorf("%w: choose another address with --listen", err)
		}
		defer server.Close()
		if *asJSON {
			err = ui.JSON(cmd.OutOrStdout(), map[string]string{"event": "start", "dashboard": server.Link(steering)})
		} else {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "dashboard: %s\n", server.Link(steering))
		}
		if err == nil {
			<-ctx.Done()
		}
		return err
	}
	return cmd
}

// locate returns the URL of an output that exists.
func locate(ctx context.Context, out string) (string, error) {
	store, err := storage.Open(ctx, out)
	if err != nil {
		return "", ui.Usage(err)
	}
	defer store.Close()
	files, err := store.List(ctx, "")
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("%s is empty or missing; give the --out of a run", store.URL(""))
	}
	return store.URL(""), err
}
