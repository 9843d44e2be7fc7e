package ckptcmd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
)

var castNames = map[string]tensor.DType{
	"f16": tensor.F16, "fp16": tensor.F16, "float16": tensor.F16, "bf16": tensor.BF16, "bfloat16": tensor.BF16,
	"f32": tensor.F32, "fp32": tensor.F32, "float32": tensor.F32,
}

func exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export REF DIR",
		Short: "Write a checkpoint's model as a Hugging Face folder",
		Long: `Write a checkpoint's model as a Hugging Face folder: model.safetensors, or several files and an
index, and config.json.

DIR, a folder or gs://bucket/prefix, may hold other files but no weights. Nothing is overwritten.`,
		Example: "  waypost ckpt export run my-model\n  waypost ckpt export run@100 my-model --dtype bf16 --max-file-size 2GB --optimizer",
		Args:    ui.Args("REF", "DIR"),
	}
	var options convert.ExportOptions
	cmd.Flags().BoolVar(&options.Optimizer, "optimizer", false, "also write the tensors outside the model, to optimizer.safetensors")
	cmd.Flags().Func("dtype", "cast the model's floats to a `DTYPE`: f16, bf16 or f32", func(text string) error {
		if options.DType = castNames[strings.ToLower(text)]; options.DType == 0 {
			return errors.New("want f16, bf16 or f32")
		}
		return nil
	})
	cmd.Flags().Func("max-file-size", "start another file beyond this `SIZE` (default "+size(convert.DefaultFileSize)+")", func(text string) error {
		bytes, err := humanize.ParseBytes(text)
		if err != nil || bytes == 0 {
			return errors.New("want a size such as 2GB")
		}
		options.FileSize = int64(min(bytes, math.MaxInt64))
		return nil
	})
	ranks := ranksFlag(cmd)
	return withRun(cmd, func(ctx context.Context, c *call) error {
		source, err := c.openWhole(ctx, c.args[0], *ranks)
		if err != nil {
			return err
		}
		defer source.Close()
		options.Progress = c.bar.advance
		done, err := convert.Export(ctx, source, c.args[1], options)
		if err != nil {
			return err
		}
		if !done.Config {
			c.warnf("the checkpoint has no config.json; transformers needs one beside the weights")
		}
		return c.report(done, fmt.Sprintf("exported step %d, %s, %s, to %s in %s\n",
			done.Step, count(done.Tensors, "tensor"), size(done.Bytes), count(len(done.Files), "file"), done.URL))
	})
}
