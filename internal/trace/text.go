package trace

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// shownRanks is the most rows in a report's table. Ranks with a finding come on top of them.
const shownRanks = 16

// String gives a table of the ranks' time, the costliest layers and the findings.
func (r Report) String() string {
	var text strings.Builder
	step := time.Duration(r.StepSeconds * float64(time.Second)).Round(time.Microsecond)
	fmt.Fprintf(&text, "Steps %d to %d, %v each:\n\n", r.First, r.Last, step)
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	row := func(first any, cell func(Kind) string) {
		fmt.Fprint(table, first, "\t")
		for _, kind := range kindsInOrder() {
			if kind != Validation || r.Shares[kind.String()] > 0 {
				fmt.Fprint(table, cell(kind), "\t")
			}
		}
		fmt.Fprintln(table)
	}
	percent := func(shares map[string]float64) func(Kind) string {
		return func(kind Kind) string { return fmt.Sprintf("%.1f%%", 100*shares[kind.String()]) }
	}
	row("rank", Kind.String)
	for i, rank := range r.Ranks {
		if i < shownRanks || slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Rank != nil && *f.Rank == rank.Rank }) {
			row(rank.Rank, percent(rank.Shares))
		}
	}
	row("all", percent(r.Shares))
	_ = table.Flush() // to memory

	var layers []string
	for _, layer := range r.Layers {
		layers = append(layers, fmt.Sprintf("%s %.1f%%", layer.Name, 100*layer.Share))
	}
	fmt.Fprintf(&text, "\nCostliest layers: %s\n\n", strings.Join(layers, ", "))
	if len(r.Findings) == 0 {
		text.WriteString("No slow rank, starved input, costly saves or growing memory.")
	} else {
		text.WriteString("What to change:")
	}
	for _, finding := range r.Findings {
		text.WriteString("\n  - " + finding.Message)
	}
	return text.String()
}
