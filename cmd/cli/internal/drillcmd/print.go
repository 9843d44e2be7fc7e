package drillcmd

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/drill"
)

// problemsShown bounds each scenario's lines. The JSON has all.
const problemsShown = 5

func (c *command) print(report *drill.Report) error {
	if *c.asJSON {
		return ui.JSON(c.OutOrStdout(), report)
	}
	var text strings.Builder
	_ = ui.Table(&text, report.Table())
	passed := 0
	for _, s := range report.Scenarios {
		if s.Passed {
			passed++
		}
		for _, problem := range s.Problems[:min(problemsShown, len(s.Problems))] {
			fmt.Fprintf(&text, "\n%s: %s\n", s.Name, problem)
		}
		if s.Usage != nil {
			fmt.Fprintf(&text, "\n%s: %d faults\n", s.Name, len(s.Faults))
			_ = ui.Table(&text, [][]string{
				{"", "AGENT", "WORKERS", "DESCRIPTORS", "DISK", "FILES"}, usage("early", s.Usage.Early), usage("late", s.Usage.Late),
			})
		}
	}
	if report.Advice != nil {
		fmt.Fprintf(&text, "\n%d of %d scenarios passed, on %d steps with --seed %d.\n", passed, len(report.Scenarios), report.Steps, report.Seed)
		if !*report.Deterministic {
			text.WriteString("Two undisturbed runs of the script differ, so its restores were checked and not its final state.\n")
		}
		if report.Scratch != "" {
			fmt.Fprintf(&text, "The checkpoints are in %s.\n", report.Scratch)
		}
		fmt.Fprintf(&text, "\n%s\n", report.Advice)
	}
	_, err := fmt.Fprint(c.OutOrStdout(), text.String())
	return err
}

func usage(when string, u drill.Usage) []string {
	size := func(bytes int64) string { return humanize.BytesN(uint64(bytes), 3) }
	return []string{when, size(u.AgentBytes), size(u.WorkerBytes), fmt.Sprint(u.Descriptors), size(u.DiskBytes), fmt.Sprint(u.DiskFiles)}
}
