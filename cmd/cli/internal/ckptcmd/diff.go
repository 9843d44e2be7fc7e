package ckptcmd

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/checkpoint/inspect"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/internal/exitcode"
)

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff REF REF",
		Short: "Compare two checkpoints bit for bit, whatever their meshes",
		Long: `Compare two checkpoints bit for bit, whatever their meshes. Either may also be anything that import takes.

The exit code is 0 only if both have the same names with the same values.
Steps, metadata, sharding and compression are not compared.`,
		Example: `  waypost ckpt diff run other-run
  waypost ckpt diff run@100 run@200 --name 'model.*'
  waypost ckpt diff run exported-folder --model`,
		Args: ui.Args("REF", "the second REF"),
	}
	var options inspect.DiffOptions
	cmd.Flags().StringVar(&options.Pattern, "name", "", "compare only the names that match a `PATTERN`, as in show")
	cmd.Flags().BoolVar(&options.Model, "model", false, "compare only the models, by the names that export gives them")
	return withRun(cmd, func(ctx context.Context, c *call) error {
		a, err := c.open(ctx, c.args[0])
		if err != nil {
			return err
		}
		defer a.Close()
		b, err := c.open(ctx, c.args[1])
		if err != nil {
			return err
		}
		defer b.Close()
		options.Progress = c.bar.advance
		report, err := inspect.Diff(ctx, a, b, options)
		if err != nil {
			return err
		}
		text := fmt.Sprintf("equal: %s, bit for bit\n", count(report.Compared, "value"))
		if !report.Equal {
			var rows [][]string
			for _, d := range report.Differences {
				rows = append(rows, []string{printable(d.Name), explain(d)})
			}
			text = fmt.Sprintf("%s%s among %s\n", table(rows), count(len(rows), "difference"), count(report.Compared, "value"))
		}
		result := struct {
			A string `json:"a"`
			B string `json:"b"`
			inspect.Report
		}{a.Info().URL, b.Info().URL, report}
		if err := c.report(result, text); err != nil || report.Equal {
			return err
		}
		return ui.Exit(exitcode.Failed)
	})
}

func explain(d inspect.Difference) string {
	switch d.Kind {
	case inspect.OnlyInA:
		return "only in the first: " + brief(d.A)
	case inspect.OnlyInB:
		return "only in the second: " + brief(d.B)
	case inspect.Elements:
		return fmt.Sprintf("differs in %d of %s, first at %v; max abs %.3g, max rel %.3g",
			d.Differing, count(d.Total, "element"), d.First, d.MaxAbs, d.MaxRel)
	}
	return brief(d.A) + " against " + brief(d.B)
}
