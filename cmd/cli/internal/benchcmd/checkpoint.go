// Package benchcmd holds the commands under `waypost bench`.
package benchcmd

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/internal/ckptbench"
)

// Checkpoint returns `waypost bench checkpoint`.
func Checkpoint() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "checkpoint",
		Short: "Time saves and restores between worker processes",
		Long: `Time checkpoints of a sharded state, between worker processes that meet at an
embedded coordinator. Saves are checksummed, synced and committed, and every restored value is
compared. Each figure is the median, in seconds, of the slowest worker.

States, all float32 but bf16:
  gpt2   GPT-2 124M with AdamW, 1.49 GB; needs 8 GB of memory
  bf16   the same in bfloat16
  many   10,000 small tensors, 164 MB
  swarm  100,000 tensors of 1 KiB
  huge   one tensor of 1.07 GB
  odd    prime and uneven shapes, 211 MB
  tiny   4 tensors, 11 KB`,
		Example: `  waypost bench checkpoint --state gpt2 --workers 2 --dir /mnt/scratch
  waypost bench checkpoint --state many --json`,
		Args: ui.Args(),
	}
	var options ckptbench.Options
	flags := cmd.Flags()
	flags.StringVar(&options.State, "state", "gpt2", ckptbench.States)
	flags.BoolVar(&options.Compress, "compress", false, "compress the checkpoints")
	flags.IntVar(&options.Workers, "workers", 2, "worker processes")
	flags.IntVar(&options.Repeats, "repeats", 3, "times to run each case")
	flags.StringVar(&options.Dir, "dir", ".", "folder on the disk to measure; the benchmark removes its files")
	worker := flags.Bool("as-worker", false, "")
	flags.Lookup("as-worker").Hidden = true
	asJSON := ui.JSONFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *worker {
			return ckptbench.Work(cmd.InOrStdin(), cmd.OutOrStdout())
		}
		if err := options.Check(); err != nil {
			return ui.Usage(err)
		}
		self, err := os.Executable()
		if err != nil {
			return err
		}
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		result, err := ckptbench.Run(ctx, options, []string{self, "bench", "checkpoint", "--as-worker"})
		if err != nil {
			return err
		}
		if *asJSON {
			return ui.JSON(cmd.OutOrStdout(), result)
		}
		row := func(name string, seconds float64) []string {
			return []string{name, fmt.Sprintf("%.4f", seconds), fmt.Sprintf("%.2f", float64(result.Bytes)/seconds/1e9)}
		}
		return ui.Table(cmd.OutOrStdout(), [][]string{
			{"CASE", "SECONDS", "GB/S"},
			row("stall of an asynchronous save", result.Stall),
			row("the first one, unprepared", result.StallFirst),
			row("raw copy, one thread a worker", result.RawCopy),
			row("save", result.Save),
			row("raw direct write", result.RawWrite),
			row("load, warm cache", result.Load),
			row("load, cold cache", result.LoadCold),
			row("raw direct read", result.RawRead),
			row("resharded load, warm cache", result.Reshard),
			row("resharded load, cold cache", result.ReshardCold),
		})
	}
	return cmd
}
