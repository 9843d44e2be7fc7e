package ckptcmd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
)

type verdict struct {
	URL      string   `json:"url"`
	Step     int64    `json:"step"`
	OK       bool     `json:"ok"`
	Files    int      `json:"files"`
	Bytes    int64    `json:"bytes"`
	Problems []string `json:"problems"`
}

func verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "verify REF",
		Short:   "Check every byte of a checkpoint",
		Long:    "Check every byte of a checkpoint. Each damaged file is named, and the exit code is then 1.",
		Example: "  waypost ckpt verify run@100\n  waypost ckpt verify gs://bucket/run --all",
		Args:    ui.Args("REF"),
	}
	all := cmd.Flags().Bool("all", false, "take REF as an output, and check all its checkpoints")
	return withRun(cmd, func(ctx context.Context, c *call) error {
		infos := []checkpoint.Info{{URL: c.args[0]}}
		if *all {
			var err error
			if infos, err = c.list(ctx, c.args[0]); err != nil {
				return err
			} else if len(infos) == 0 {
				return fmt.Errorf("no checkpoints in %s", c.args[0])
			}
		}
		var verdicts []verdict
		var text strings.Builder
		var problems []string
		for _, info := range infos {
			v, err := c.verify(ctx, info)
			if *all && (errors.Is(err, checkpoint.ErrNotFound) || errors.Is(err, checkpoint.ErrRemoved)) {
				c.warnf("step %d was deleted meanwhile", info.Step)
				continue
			} else if err != nil {
				return err
			}
			if verdicts, problems = append(verdicts, v), append(problems, v.Problems...); v.OK {
				fmt.Fprintf(&text, "ok: step %d, %s in %s, %s\n", v.Step, size(v.Bytes), count(v.Files, "file"), v.URL)
			}
		}
		if verdicts == nil {
			return fmt.Errorf("every checkpoint in %s was deleted before it could be checked; try again", c.args[0])
		}
		var result any = verdicts
		if !*all {
			result = verdicts[0]
		}
		if err := c.report(result, text.String()); err != nil || len(problems) == 0 {
			return err
		}
		return errors.New(strings.Join(problems, "\nwaypost: "))
	})
}

// verify returns damage in the verdict, and any other failure as an error.
func (c *call) verify(ctx context.Context, info checkpoint.Info) (verdict, error) {
	defer c.bar.clear()
	v := verdict{URL: info.URL, Step: info.Step, Problems: []string{}}
	r, err := checkpoint.Open(ctx, info.URL)
	if err == nil {
		defer r.Close()
		c.warnPassed(r)
		v.URL, v.Step, v.Files, v.Bytes = r.Info().URL, r.Info().Step, len(r.Files()), r.Info().Bytes
		err = r.Verify(ctx, convert.Progress(c.bar.advance).Of(v.Bytes))
	}
	if v.OK = err == nil; errors.Is(err, checkpoint.ErrDamaged) {
		v.Problems, err = strings.Split(err.Error(), "\n"), nil
	}
	return v, err
}
