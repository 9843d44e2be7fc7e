package ckptcmd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/checkpoint/inspect"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/sharding"
)

func showCommand() *cobra.Command {
	return withRun(&cobra.Command{
		Use:   "show REF [PATTERN]",
		Short: "Show a checkpoint's tensors, dtypes, shapes and sharding",
		Long: `Show a checkpoint's tensors, dtypes, shapes and sharding. REF may also be anything that import takes.

With a pattern, show the matching names only, and draw which rank holds which part of each tensor.
A pattern with * or ? must match the whole name; one without may match any part of it.`,
		Example: "  waypost ckpt show run\n  waypost ckpt show run@100 'model.*.c_attn.weight'",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return ui.Args("REF")(cmd, args)
			}
			return ui.Args("REF", "PATTERN")(cmd, args)
		},
	}, func(ctx context.Context, c *call) error {
		source, err := c.open(ctx, c.args[0])
		if err != nil {
			return err
		}
		defer source.Close()
		d, err := inspect.Describe(ctx, source, strings.Join(c.args[1:], ""))
		if err != nil {
			return err
		}
		return c.report(d, summary(d, source.Foreign())+contents(d)+drawings(d))
	})
}

func summary(d inspect.Description, foreign bool) string {
	rows := [][]string{{"url", d.URL}}
	if !foreign {
		rows = append(rows,
			[]string{"step", fmt.Sprint(d.Step)},
			[]string{"saved", fmt.Sprintf("%s (%s)", d.Time.Local().Format(time.DateTime), brief(d.Reason))},
			[]string{"mesh", cmp.Or(d.Mesh.String(), "one rank")},
			[]string{"metrics", metrics(d.Info)},
			[]string{"notes", notes(d.Info)})
	}
	var keys []string
	for _, key := range slices.Sorted(maps.Keys(d.Metadata)) {
		keys = append(keys, printable(key))
	}
	rows = append(rows,
		[]string{"metadata", strings.Join(keys, ", ")},
		[]string{"size", size(d.Bytes) + " in " + count(len(d.Files), "file")})
	return table(slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
}

func contents(d inspect.Description) (text string) {
	if len(d.Tensors) > 0 {
		rows, elements := [][]string{{"TENSOR", "DTYPE", "SHAPE", "SIZE", "SHARDING"}}, 0
		for _, t := range d.Tensors {
			layout := t.Sharding.String()
			if t.TiedTo != "" {
				layout = "tied to " + printable(t.TiedTo)
			} else {
				elements += sharding.Elements(t.Shape)
			}
			rows = append(rows, []string{printable(t.Name), t.DType.String(), fmt.Sprint(t.Shape), size(t.Bytes), layout})
		}
		text = fmt.Sprintf("\n%s%s, %s\n", table(rows), count(len(d.Tensors), "tensor"), count(elements, "element"))
	}
	if len(d.Values) > 0 {
		rows := [][]string{{"NAME", "VALUE"}}
		for _, v := range d.Values {
			rows = append(rows, []string{printable(v.Name), brief(string(v.Value))})
		}
		text += "\n" + table(rows)
	}
	return text
}

// drawings draws each placement once, under the name of the first tensor that has it.
func drawings(d inspect.Description) string {
	var order []string
	names := map[string][]string{}
	for _, t := range d.Tensors {
		if len(t.Placement) == 0 {
			continue
		}
		drawing := draw(t)
		if names[drawing] == nil {
			order = append(order, drawing)
		}
		names[drawing] = append(names[drawing], printable(t.Name))
	}
	var text strings.Builder
	for _, drawing := range order {
		text.WriteString("\n" + names[drawing][0])
		if more := len(names[drawing]) - 1; more > 0 {
			fmt.Fprintf(&text, " and %d more", more)
		}
		text.WriteString(":\n" + drawing)
	}
	return text.String()
}
