// Package drillcmd is `waypost drill`.
package drillcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/connect"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/coordinator"
	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/drill"
	"github.com/waypost/waypost/internal/exitcode"
	"github.com/waypost/waypost/preemption"
)

type command struct {
	*cobra.Command
	options drill.Options
	train   drill.Train
	script  drill.Script
	job     string
	connect *connect.Flags
	junit   string
	asJSON  *bool
}

// Command returns `waypost drill`.
func Command() *cobra.Command {
	c := &command{Command: &cobra.Command{
		Use:   "drill [JOB.yaml | -- COMMAND...]",
		Short: "Put a job through preemptions, crashes and storage faults",
		Long: `Run a job undisturbed and then under each scenario, with real processes and signals, and
compare the results. It works in a scratch folder, and exits with 1 if a scenario fails.

With no job file it uses a small synthetic job. After -- comes a script of your own, which
must save to $WAYPOST_OUT. With --job it preempts a job that is running, for real.

Scenarios:` + scenarioHelp(),
		Example: `  waypost drill
  waypost drill job.yaml --steps 40 --grace 15s --dir gs://bucket/scratch --junit drill.xml
  waypost drill --scenario chaos --seed 7
  waypost drill --workers 2 --steps 30 -- python train.py
  waypost drill --job gpt2`,
	}}
	flags, o := c.Flags(), &c.options
	flags.StringSliceVar(&o.Scenarios, "scenario", nil, "run only the scenario `NAME`; may be repeated")
	flags.Uint64Var(&o.Seed, "seed", 0, "replay the faults of an earlier drill (default: random)")
	flags.Int64Var(&o.Steps, "steps", 0, "shorten the job to `N` steps")
	flags.IntVar(&o.Faults, "faults", 0, "the number of faults in chaos (default 8) or soak (default 1000)")
	flags.DurationVar(&o.Grace, "grace", preemption.DefaultGrace, "the time that a notice leaves for committing")
	flags.DurationVar(&o.MTBF, "mtbf", drill.DefaultMTBF, "the mean time between failures, for the advice")
	flags.DurationVar(&o.Timeout, "timeout", drill.DefaultTimeout, "how long the job may make no progress")
	flags.StringVar(&o.Dir, "dir", "", "make the scratch folder in `DIR` or gs://bucket/prefix (default: a temporary folder)")
	flags.BoolVar(&o.Keep, "keep", false, "keep the scratch folder")
	flags.StringArrayVar(&c.train.Data, "data", nil, "train on `FILE`, in place of data.files; may be repeated")
	flags.StringArrayVar(&c.train.Set, "set", nil, "override a setting of the job, as `KEY=VALUE`; may be repeated")
	flags.IntVar(&c.script.Workers, "workers", 1, "the number of a script's processes")
	flags.StringArrayVar(&c.script.Flags, "run-flag", nil, "pass `FLAG` on to waypost run; may be repeated")
	flags.StringVar(&c.job, "job", "", "preempt the running job `NAME`, and wait for it to come back")
	flags.StringVar(&c.junit, "junit", "", "also write the report to `FILE`, as JUnit XML")
	c.connect, c.asJSON = connect.AddFlags(c.Command, connect.Patience), ui.JSONFlag(c.Command)
	c.RunE = func(_ *cobra.Command, args []string) error { return c.run(args) }
	return c.Command
}

func scenarioHelp() string {
	var text strings.Builder
	for _, s := range drill.Scenarios() {
		fmt.Fprintf(&text, "\n  %-17s %s", s.Name, s.Description)
	}
	return text.String()
}

// refuse fails if one of the flags was given.
func (c *command) refuse(why string, names ...string) error {
	for _, name := range names {
		if c.Flags().Changed(name) {
			return ui.Usagef("--%s %s", name, why)
		}
	}
	return nil
}

// choose returns the drill that the command line asks for.
func (c *command) choose(args []string) (func(context.Context) (*drill.Report, error), error) {
	o := &c.options
	o.Progress = func(text string) { c.PrintErrln("drill:", text) }
	if o.Grace <= 0 || o.MTBF <= 0 || o.Timeout <= 0 {
		return nil, ui.Usagef("--grace, --mtbf and --timeout must be positive")
	}
	if c.Flags().Changed("job") {
		if len(args) > 0 || c.job == "" {
			return nil, ui.Usagef("--job takes the name of a running job, and no job file or command")
		}
		return c.live, c.refuse("does not apply to a live drill, which preempts the job once",
			"scenario", "seed", "steps", "faults", "mtbf", "dir", "keep", "data", "set", "workers", "run-flag")
	}
	err := c.refuse("is for a live drill: add --job NAME", "coordinator", "coordinator-timeout", "secret-file")
	switch dash := c.ArgsLenAtDash(); {
	case dash > 0 || dash < 0 && len(args) > 1:
		return nil, ui.Usagef("give one job file, or a script's command after --")
	case dash == 0:
		c.script.Command = args
		o.Subject, err = c.script, cmp.Or(err, c.refuse("is for a job file, not for a script", "data", "set"))
	default:
		c.train.File = strings.Join(args, "")
		o.Subject, err = c.train, cmp.Or(err, c.refuse("is for a script, whose command follows --; a job takes --set, as in --set mesh.workers=2", "workers", "run-flag"))
	}
	if !c.Flags().Changed("seed") {
		o.Seed = rand.Uint64N(1_000_000)
	}
	return func(ctx context.Context) (*drill.Report, error) { return drill.Run(ctx, *o) }, err
}

func (c *command) live(ctx context.Context) (*drill.Report, error) {
	return drill.Live(ctx, drill.LiveOptions{
		Grace: c.options.Grace, Timeout: c.options.Timeout, Progress: c.options.Progress,
		Find: func(ctx context.Context) (*pb.Job, *coordinator.Client, error) {
			found, err := c.connect.Job(ctx, c.job, func(error) {}) // coordinators come and go meanwhile
			return found.Job, found.Client, err
		},
	})
}

func (c *command) run(args []string) error {
	run, err := c.choose(args)
	if err != nil {
		return err
	}
	var junit *os.File
	if c.junit != "" {
		if junit, err = os.Create(c.junit); err != nil {
			return ui.Usagef("--junit: %w", err)
		}
		defer junit.Close()
	}
	// With SIGPIPE caught, a reader of the output that has gone cannot keep the drill from cleaning up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(c.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	report, err := run(ctx)
	if errors.Is(err, drill.ErrUsage) {
		return ui.Usage(err)
	} else if report == nil {
		return err
	}
	if junit != nil {
		err = errors.Join(err, report.JUnit(junit), junit.Close())
	}
	if err = errors.Join(err, c.print(report)); err == nil && !report.Passed {
		return ui.Exit(exitcode.Failed)
	}
	return err
}
