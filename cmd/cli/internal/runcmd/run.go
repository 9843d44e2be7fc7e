// Package runcmd is `waypost run`, and the hidden command by which a client starts an agent.
package runcmd

import (
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/run"
	"github.com/waypost/waypost/cmd/cli/internal/jobrun"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/coordinator"
)

// Command returns `waypost run`.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run any program's workers, in place of torchrun",
		Long: `Run COMMAND once for each worker, with torchrun's environment variables and JAX's.
If a worker fails, all are started again.

SIGTERM, SIGINT or SIGUSR1, to waypost or to any worker, stops the job with exit code 75.
A program that uses the Python client first saves one step on all ranks; any other
program is sent the signal. Workers that outlast --grace are killed.

torchrun's flags and PET_ variables are accepted, or else answered with what to use instead.`,
		Example: `  waypost run --workers 2 -- python train.py --lr 0.1
  waypost run --nproc-per-node 8 --nnodes 2 --master host0 --secret-file secret train.py`,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	var options run.Options
	workers := flags.String("workers", "1", "the `NUMBER` of processes on this host, or cpu, gpu, xpu or auto for one on each such device")
	flags.IntVar(&options.MasterPort, "master-port", 0, "the workers' MASTER_PORT (default: a free one); hosts meet at the next `PORT`")
	flags.DurationVar(&options.StepTimeout, "step-timeout", 0, "restart workers that use the client and take longer than this over a step (default: never)")
	out := flags.String("out", "", "where checkpoints go: the workers' WAYPOST_OUT (`OUT`)")
	heartbeat := flags.Duration("heartbeat", coordinator.DefaultLease, "how long a host may be silent, or a worker suspended")
	startTimeout := flags.Duration("start-timeout", coordinator.DefaultStartTimeout, "how long to wait for the other hosts")
	agentFlags, asJSON, torchrun := jobrun.AddFlags(cmd), ui.JSONFlag(cmd), addTorchrunFlags(flags)
	// A script that cannot start should not be tried ten times.
	restarts := flags.Lookup("max-restarts")
	restarts.DefValue = strconv.Itoa(coordinator.DefaultMaxRestarts)
	_ = restarts.Value.Set(restarts.DefValue)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return ui.Usagef("COMMAND is missing: %s", cmd.UseLine())
		}
		command, err := torchrun.translate(args)
		switch {
		case err != nil:
			return ui.Usage(err)
		case options.MasterPort < 0 || options.MasterPort >= 65535:
			return ui.Usagef("--master-port is %d; want 1 to 65534", options.MasterPort)
		case *heartbeat <= 0 || *startTimeout <= 0 || options.StepTimeout < 0:
			return ui.Usagef("--heartbeat, --start-timeout and --step-timeout must be positive")
		}
		config, err := agentFlags.Config(*out)
		if err != nil {
			return ui.Usage(err)
		}
		if *out == "" && !flags.Changed("job") {
			config.Job = jobrun.DefaultName(scriptName(args))
		}
		config.Master = torchrun.meetingPlace(config.Master, options.MasterPort)
		config.Heartbeat, config.StartTimeout = *heartbeat, max(*startTimeout, time.Millisecond)
		options.Command, options.Role, options.StepEvents = command, torchrun.role, *asJSON
		if options.Workers, err = countWorkers(cmd.Context(), *workers, options.Command); err != nil {
			return ui.Usage(err)
		}
		program, err := run.New(options)
		if err != nil {
			return ui.Usage(err)
		}
		return jobrun.Run(cmd, config, *asJSON, func(context.Context) (agent.Program, error) { return program, nil })
	}
	return cmd
}
