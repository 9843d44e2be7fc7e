package ckptcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/inspect"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
)

func pinCommand() *cobra.Command {
	return change("pin", "pinned", "Protect a checkpoint from retention and rm", checkpoint.Pin)
}

func unpinCommand() *cobra.Command {
	return change("unpin", "unpinned", "Let retention and rm delete a checkpoint again", checkpoint.Unpin)
}

func rmCommand() *cobra.Command {
	return change("rm", "removed", "Delete one checkpoint, unless it is pinned or being read", checkpoint.Remove)
}

func change(verb, done, short string, do func(context.Context, string) (checkpoint.Info, error)) *cobra.Command {
	return withRun(&cobra.Command{
		Use:     verb + " REF",
		Short:   short,
		Example: fmt.Sprintf("  waypost ckpt %s run@100", verb),
		Args:    ui.Args("REF"),
	}, func(ctx context.Context, c *call) error {
		info, err := do(ctx, c.args[0])
		if err != nil {
			return err
		}
		return c.report(info, fmt.Sprintf("%s step %d, %s\n", done, info.Step, info.URL))
	})
}

func gcCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gc OUT",
		Short: "Delete the leftovers of dead saves, and checkpoints that no rule keeps",
		Long: `Delete the leftovers of saves that never committed. With a --keep flag, also delete the
checkpoints that no such flag keeps.

These always stay: the newest, the newest that is finite and verifies, pinned ones, imports,
those being read, higher steps that a rollback left, and files that waypost did not write.
An output with a running job is refused, except in a dry run.`,
		Example: `  waypost ckpt gc run
  waypost ckpt gc run --keep-last 2 --keep-every 1000 --keep-best 1 --metric loss --dry-run`,
		Args: ui.Args("OUT"),
	}
	var keep checkpoint.Keep
	cmd.Flags().IntVar(&keep.Last, "keep-last", 0, "keep the newest `N`")
	cmd.Flags().Int64Var(&keep.Every, "keep-every", 0, "keep the steps that are multiples of `N`")
	cmd.Flags().IntVar(&keep.Best, "keep-best", 0, "keep the `N` with the lowest --metric")
	cmd.Flags().StringVar(&keep.Metric, "metric", "", "the metric's `NAME`, for --keep-best")
	cmd.Flags().BoolVar(&keep.Maximize, "maximize", false, "count the highest --metric as best")
	dryRun := cmd.Flags().Bool("dry-run", false, "only say what would be deleted")
	return withRun(cmd, func(ctx context.Context, c *call) error {
		if err := keep.Validate(); err != nil {
			return ui.Usage(err)
		}
		if err := checkMetric(ctx, c.args[0], keep.Metric); err != nil {
			return err
		}
		swept, err := checkpoint.GC(ctx, c.args[0], keep, *dryRun)
		if err != nil && len(swept.Checkpoints)+len(swept.Leftovers) == 0 {
			return err
		}
		verb, unless := "removed", ""
		if *dryRun {
			verb, unless = "would remove", " unless it is under way"
		}
		var text strings.Builder
		for _, info := range swept.Checkpoints {
			fmt.Fprintf(&text, "%s step %d, %s, %s\n", verb, info.Step, size(info.Bytes), info.URL)
		}
		for _, url := range swept.Leftovers {
			fmt.Fprintf(&text, "%s an unfinished save%s, %s\n", verb, unless, url)
		}
		swept = checkpoint.Swept{Checkpoints: append([]checkpoint.Info{}, swept.Checkpoints...), Leftovers: append([]string{}, swept.Leftovers...)}
		return errors.Join(err, c.report(swept, cmp.Or(text.String(), "nothing to remove\n")))
	})
}

// checkMetric refuses a metric that no checkpoint has, since a typo would delete the best ones.
func checkMetric(ctx context.Context, out, metric string) error {
	if metric == "" {
		return nil
	}
	infos, err := checkpoint.List(ctx, out)
	if err != nil {
		return err
	}
	if _, err := (inspect.Query{Sort: "metric:" + metric}).Apply(infos, time.Now()); err != nil {
		return ui.Usagef("no checkpoint in %s has the metric %q; `waypost ckpt ls` shows those that exist", out, metric)
	}
	return nil
}
