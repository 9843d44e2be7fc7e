package cli

import (
	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/benchcmd"
	"github.com/waypost/waypost/cmd/cli/internal/ckptcmd"
	"github.com/waypost/waypost/cmd/cli/internal/coordinatorcmd"
	"github.com/waypost/waypost/cmd/cli/internal/drillcmd"
	"github.com/waypost/waypost/cmd/cli/internal/jobcmd"
	"github.com/waypost/waypost/cmd/cli/internal/launchcmd"
	"github.com/waypost/waypost/cmd/cli/internal/profilecmd"
	"github.com/waypost/waypost/cmd/cli/internal/runcmd"
	"github.com/waypost/waypost/cmd/cli/internal/samplecmd"
	"github.com/waypost/waypost/cmd/cli/internal/secretcmd"
	"github.com/waypost/waypost/cmd/cli/internal/traincmd"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/cmd/cli/internal/uicmd"
)

func rootCommand() *cobra.Command {
	root := ui.Group("waypost", "Train on machines that get taken away")
	root.Long = `waypost trains on machines that get taken away, and keeps their checkpoints.

Exit codes: 0 done, 1 failed, 2 bad usage or job file,
75 preempted after saving (run the same command again to resume).`
	root.Example = `  waypost train --data book.txt --out run
  waypost sample run --prompt "The light"
  waypost run --workers 2 --out run -- python train.py`
	root.Version = version()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(explainFlag)

	bench := ui.Group("bench", "Measure checkpoints and collectives on this machine")
	bench.AddCommand(benchcmd.AllReduce(), benchcmd.Checkpoint())

	root.AddCommand(
		traincmd.Command(), traincmd.PlanCommand(), traincmd.WorkerCommand(), samplecmd.Command(), drillcmd.Command(),
		runcmd.Command(), runcmd.AgentCommand(), ckptcmd.Command(), jobcmd.Command(), coordinatorcmd.Command(), secretcmd.Command(),
		launchcmd.Command(), uicmd.Command(), profilecmd.Command(), bench, versionCommand(),
	)

	root.InitDefaultCompletionCmd()
	if shells, _, err := root.Find([]string{"completion"}); err == nil {
		ui.MakeGroup(shells).Example = "  source <(waypost completion bash)"
	}
	return root
}
