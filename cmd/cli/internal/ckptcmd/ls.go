package ckptcmd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/inspect"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
)

func lsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls OUT",
		Short: "List checkpoints, in commit order",
		Long: `List checkpoints, in commit order: the last is the one that a job resumes from.

--where and --sort take step, age, bytes, reason, pinned, finite, or a metric's name.

With --coordinator, --job or --watch, the list comes from a coordinator's catalog in place of
storage, across jobs, and OUT is optional.`,
		Example: `  waypost ckpt ls run
  waypost ckpt ls run --where 'step>=1000' --where 'age<2h'
  waypost ckpt ls gs://bucket/run --where reason=preemption --json
  waypost ckpt ls run --sort loss --limit 1
  waypost ckpt ls --coordinator a:7070 --job gpt2 --watch --json`,
	}
	var query inspect.Query
	cmd.Flags().StringArrayVar(&query.Where, "where", nil, "keep those that meet a `CONDITION`, such as 'loss<2.5'; may be repeated")
	cmd.Flags().StringVar(&query.Sort, "sort", "", "order by a `FIELD`, lowest first")
	cmd.Flags().BoolVar(&query.Reverse, "reverse", false, "reverse the order")
	limit := cmd.Flags().Uint16("limit", 0, "show only the first `N`")
	catalog := addCatalogFlags(cmd)
	return withRun(cmd, func(ctx context.Context, c *call) error {
		query.Limit = int(*limit)
		if catalog.given() {
			return catalog.list(ctx, c, query)
		}
		all, err := c.list(ctx, c.args[0])
		if err != nil {
			return err
		}
		infos, err := query.Apply(all, time.Now())
		if err != nil {
			return ui.Usage(err)
		}
		for _, info := range infos {
			if info.Problem != "" {
				c.warnf("step %d: %s", info.Step, info.Problem)
			}
		}
		switch {
		case len(all) == 0:
			return c.report(infos, fmt.Sprintf("no checkpoints in %s\n", c.args[0]))
		case len(infos) == 0:
			return c.report(infos, fmt.Sprintf("none of %s matches\n", count(len(all), "checkpoint")))
		}
		return c.report(infos, listing(infos))
	})
}

func listing(infos []checkpoint.Info) string {
	rows := [][]string{{"STEP", "SAVED", "SIZE", "REASON", "MESH", "METRICS", "NOTES", "URL"}}
	for _, info := range infos {
		row := []string{strconv.FormatInt(info.Step, 10), "", "", "", "", "", notes(info), info.URL}
		if !info.Time.IsZero() {
			copy(row[1:], []string{humanize.Time(info.Time), size(info.Bytes), brief(info.Reason), info.Mesh.String(), metrics(info)})
		}
		for i := range row {
			row[i] = cmp.Or(row[i], "-")
		}
		rows = append(rows, row)
	}
	return table(rows)
}

func metrics(info checkpoint.Info) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(info.Metrics)) {
		pairs = append(pairs, fmt.Sprintf("%s=%.5g", printable(name), info.Metrics[name]))
	}
	return strings.Join(pairs, ",")
}

func notes(info checkpoint.Info) string {
	var notes []string
	if info.Pinned {
		notes = append(notes, "pinned")
	}
	if info.Problem != "" {
		notes = append(notes, "unusable")
	} else if !info.Finite {
		notes = append(notes, "non-finite")
	}
	return strings.Join(notes, ",")
}
