package launchcmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/internal/exitcode"
	"github.com/waypost/waypost/launch/slurm"
)

func slurmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "slurm [flags] -- train|run ...",
		Short: "Submit a job to Slurm, which requeues it at each time limit",
		Long: `Write a batch script for a job, and submit it with sbatch.

Ahead of the time limit, or when it is preempted, the job saves and is requeued, and then resumes.
scancel and "waypost job cancel" end it for good. The nodes must share this folder, this binary and
the secret file with this machine.`,
		Example: `  waypost launch slurm --nodes 4 --sbatch-arg=--time=4:00:00 --sbatch-arg=--exclusive -- train job.yaml --out run
  waypost launch slurm --nodes 2 --sbatch-arg=--gpus-per-node=8 --setup 'module load cuda' -- run --workers 8 -- python train.py`,
	}
	var options slurm.Options
	flags, shared := cmd.Flags(), addJobFlags(cmd)
	flags.StringArrayVar(&options.SbatchArgs, "sbatch-arg", nil, "add `OPTION` to the script, as in --sbatch-arg=--partition=gpu; may be repeated")
	flags.DurationVar(&options.Warning, "warning", slurm.DefaultWarning, "how long before the time limit the job is told to save")
	flags.StringVar(&options.Binary, "binary", "", "the `PATH` of waypost on the nodes (default: that of this program)")
	wait := flags.Bool("wait", false, "wait through all requeues for the job's end, and exit with its code")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		job, err := shared.parse(args)
		if err != nil {
			return err
		}
		if shared.dryRun {
			script, err := slurm.Script(job, options)
			if err == nil {
				_, err = fmt.Fprint(cmd.OutOrStdout(), script)
			}
			return failed(err)
		}
		id, err := slurm.Submit(cmd.Context(), job, options)
		if err != nil {
			return failed(err)
		}
		if *shared.asJSON {
			err = ui.JSON(cmd.OutOrStdout(), map[string]string{"event": "submitted", "job": job.Name, "id": id})
		} else {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "submitted %s as Slurm job %s; `scancel %[2]s` ends it\n", job.Name, id)
		}
		if err != nil || !*wait {
			return err
		}
		state, code, err := slurm.Wait(cmd.Context(), id)
		if err == nil && code != exitcode.Done {
			err = fmt.Errorf("job %s ended as %s; its output, by default in slurm-%[1]s.out, says why", id, state)
		}
		return exit(code, err)
	}
	return cmd
}
