// Package traincmd is `waypost train`.
package traincmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/train"
	"github.com/waypost/waypost/cmd/cli/internal/jobrun"
	"github.com/waypost/waypost/cmd/cli/internal/profilecmd"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/trainer/job"
)

// Command returns `waypost train`.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "train [JOB.yaml] --out OUT",
		Short: "Train a model, saving to OUT and resuming from it",
		Long: `Train a model on a mesh of simulated devices, saving checkpoints to OUT.

SIGTERM, SIGINT or SIGUSR1 makes all workers save one step and exit with code 75.
Run the same command again to resume: on any mesh, it ends with the same weights.

The job file, with its defaults:

  model: {arch: gpt2, layers: 4, width: 128, heads: 4, context: 128, vocab: 256, dropout: 0}
  # or {arch: llama, kv_heads: 4, inner: 352, tie_head: true, rope_theta: 10000, ...}
  # or {init: FOLDER_OR_REF}, a Hugging Face folder or a checkpoint
  data: {files: [], format: text, shuffle: true}    # text, uint16, uint32, llmc or synthetic
  train: {steps: 300, batch: 16, micro_batch: 8, seed: 0,
          freeze: [], recompute: false}             # freeze: patterns like "*.h.[0-3]"
  validation: {files: [], samples: 256}             # and every, by default checkpoint.every
  optimizer: {name: adamw, lr: 0.001, betas: [0.9, 0.95], eps: 1.0e-8, weight_decay: 0.1,
              clip: 1.0, schedule: cosine, warmup: 20}    # or {name: sgd, momentum: 0.9}
  mesh: {data: 2, fsdp: 1, tensor: 1, device_memory: 4GiB}    # and workers, the processes on each host
  checkpoint: {every: 100, keep: 3}`,
		Example: `  waypost train --data book.txt --out run
  waypost train job.yaml --out gs://bucket/run --set mesh.fsdp=2 --set train.steps=1000
  waypost train job.yaml --out /shared/run --nodes 2 --master host0 --secret-file secret`,
		Args: oneJobFile,
	}
	out := cmd.Flags().String("out", "", "where checkpoints go: a folder or gs://bucket/prefix (`OUT`)")
	_ = cmd.MarkFlagRequired("out")
	startOver := cmd.Flags().Bool("start-over", false, "begin at step 0 although OUT has checkpoints")
	profile := cmd.Flags().String("profile", "", "write a trace of some early steps to `FILE`, and say where the time goes")
	profileSteps := cmd.Flags().Int64("profile-steps", 10, "the `N` steps that --profile captures")
	jobFlags, agentFlags, asJSON := addJobFlags(cmd), jobrun.AddFlags(cmd), ui.JSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		j, err := job.Load(args, jobFlags.data, jobFlags.set)
		if err != nil {
			return ui.Usage(err)
		}
		if *out == "" {
			return ui.Usagef("--out is empty; give a folder or gs://bucket/prefix")
		}
		config, err := agentFlags.Config(*out)
		if err != nil {
			return ui.Usage(err)
		}
		if config.Profile, config.ProfileSteps = *profile, *profileSteps; config.ProfileSteps < 1 {
			return ui.Usagef("--profile-steps must be at least 1")
		} else if err := profilecmd.CheckOutput(config.Profile); err != nil && cmd.Flags().Changed("profile") {
			return err
		}
		config.StartTimeout, config.Heartbeat, config.AnswerTimeout = j.Timeouts.Start, j.Timeouts.Heartbeat, j.Timeouts.Collective
		err = jobrun.Run(cmd, config, *asJSON, func(ctx context.Context) (agent.Program, error) {
			program, err := train.New(ctx, j, train.Options{Out: config.Out, MinHosts: config.MinNodes, Advertise: config.Advertise, StartOver: *startOver})
			if err != nil {
				return nil, ui.Usage(err)
			}
			return program, nil
		})
		if errors.Is(err, train.ErrOtherJob) {
			return ui.Usage(err)
		}
		return err
	}
	return cmd
}

// WorkerCommand returns the hidden command that `waypost train` starts its workers with.
func WorkerCommand() *cobra.Command {
	return &cobra.Command{
		Use: train.WorkerCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return train.Work() },
	}
}

// jobFlags are the flags that change a job file's settings.
type jobFlags struct{ data, set []string }

func addJobFlags(cmd *cobra.Command) *jobFlags {
	f := &jobFlags{}
	cmd.Flags().StringArrayVar(&f.data, "data", nil, "train on `FILE`, in place of data.files; may be a quoted pattern, or repeated")
	cmd.Flags().StringArrayVar(&f.set, "set", nil, "override a setting, as `KEY=VALUE`; may be repeated")
	return f
}

func oneJobFile(_ *cobra.Command, args []string) error {
	if len(args) > 1 {
		return fmt.Errorf("%q and %q cannot both be the job file; repeat --data or --set for each value, and put quotes around a pattern", args[0], args[1])
	}
	return nil
}
