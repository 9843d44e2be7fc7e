package ckptcmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/sharding"
)

func importCommand() *cobra.Command {
	return copying(true, &cobra.Command{
		Use:   "import PATH OUT",
		Short: "Make a checkpoint from safetensors files or a Hugging Face folder",
		Long: `Make a checkpoint from a safetensors file, a Hugging Face folder with or without an index, or a
sharded folder from PyTorch's HuggingFaceStorageWriter. Names and config.json are kept.

The checkpoint is step 0, and retention never deletes it. Pickle files are refused, and so is
a sharded folder that does not show that it is whole, unless --ranks confirms it.`,
		Example: "  waypost ckpt import gpt2 base\n  waypost ckpt import model.safetensors gs://bucket/base --mesh fsdp=4",
		Args:    ui.Args("PATH", "OUT"),
	})
}

func cpCommand() *cobra.Command {
	return copying(false, &cobra.Command{
		Use:   "cp REF OUT",
		Short: "Copy a checkpoint to another store, mesh or compression",
		Long: `Copy a checkpoint to another store, mesh or compression, checking every byte.
The copy keeps its step, reason, metrics and metadata, so a job can resume from it.`,
		Example: "  waypost ckpt cp run gs://bucket/backup --compress\n  waypost ckpt cp run@100 wide --mesh data=2,fsdp=8",
		Args:    ui.Args("REF", "OUT"),
	})
}

func copying(importing bool, cmd *cobra.Command) *cobra.Command {
	var options convert.CopyOptions
	cmd.Flags().Func("mesh", "lay the tensors over this `MESH`, such as data=2,fsdp=4", func(text string) (err error) {
		options.Mesh, err = sharding.ParseMesh(text)
		return err
	})
	cmd.Flags().BoolVar(&options.Compress, "compress", false, "compress without loss, in files that only waypost reads")
	cmd.Flags().BoolVar(&options.Append, "append", false, "allow an OUT that has checkpoints; this one becomes its latest")
	ranks := ranksFlag(cmd)
	return withRun(cmd, func(ctx context.Context, c *call) error {
		source, err := c.openWhole(ctx, c.args[0], *ranks)
		if importing && errors.Is(err, checkpoint.ErrNotFound) {
			return fmt.Errorf("nothing to import: %s is neither a safetensors file nor a folder of them (%w)", c.args[0], err)
		} else if err != nil {
			return err
		}
		defer source.Close()
		if importing && !source.Foreign() {
			c.warnf("%s is a checkpoint already; as with cp, it keeps its step and reason", source.Info().URL)
		}
		options.Progress = c.bar.advance
		info, err := convert.Copy(ctx, source, c.args[1], options)
		if errors.Is(err, convert.ErrOccupied) {
			return fmt.Errorf("%w; use another output, or --append", err)
		} else if err != nil {
			return err
		}
		tensors := len(source.Tree().Tensors)
		if info.Mesh.Size() != source.Info().Mesh.Size() {
			tensors -= len(source.Tree().RankCopies())
		}
		return c.report(info, fmt.Sprintf("saved step %d, %s, %s, %s\n", info.Step, count(tensors, "tensor"), size(info.Bytes), info.URL))
	})
}
