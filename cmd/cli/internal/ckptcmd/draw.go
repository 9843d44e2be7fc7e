package ckptcmd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/waypost/waypost/checkpoint/inspect"
	"github.com/waypost/waypost/sharding"
)

// A drawing larger than this becomes a list, and a list is cut short.
const (
	maxRows    = 32
	maxColumns = 8
	maxListed  = 64
	maxRuns    = 4
)

// draw shows which ranks hold which part of a tensor: as a grid, if it is cut along two
// dimensions at most.
func draw(t inspect.Tensor) string {
	var cut, whole []int
	for d := range t.Shape {
		if len(edges(t, d)) > 2 {
			cut = append(cut, d)
		} else {
			whole = append(whole, d)
		}
	}
	dims := slices.Concat(cut, whole)[:min(2, len(t.Shape))]
	slices.Sort(dims)
	if len(cut) > 2 || len(dims) == 0 || t.Sharding.Kind == sharding.PerRank {
		return list(t)
	}
	down, across := dims[0], dims[len(dims)-1]
	rows, columns := edges(t, down), edges(t, across)
	if len(dims) == 1 {
		columns = []int{0, t.Shape[0]}
	}
	if len(rows) > maxRows+1 || len(columns) > maxColumns+1 {
		return list(t)
	}
	cells := [][]string{{""}}
	for c := 1; c < len(columns); c++ {
		cells[0] = append(cells[0], fmt.Sprintf("dim %d %d:%d", across, columns[c-1], columns[c]))
	}
	for r := 1; r < len(rows); r++ {
		row := []string{fmt.Sprintf("dim %d %d:%d", down, rows[r-1], rows[r])}
		for _, column := range columns[:len(columns)-1] {
			point := sharding.Whole(slices.Repeat([]int{1}, len(t.Shape)))
			point.Offset[across] = column
			point.Offset[down] = rows[r-1]
			holder := slices.IndexFunc(t.Placement, func(p inspect.Place) bool { return p.Box.Overlaps(point) })
			row = append(row, rankList(t.Placement[holder].Ranks))
		}
		cells = append(cells, row)
	}
	return grid(cells, len(dims) == 2)
}

// edges returns the positions along a dimension at which a box starts or the tensor ends.
func edges(t inspect.Tensor, dim int) []int {
	positions := []int{t.Shape[dim]}
	for _, place := range t.Placement {
		positions = append(positions, place.Box.Offset[dim])
	}
	slices.Sort(positions)
	return slices.Compact(positions)
}

// grid boxes the cells. Their first row and first column are labels.
func grid(cells [][]string, labelColumns bool) string {
	if !labelColumns {
		clear(cells[0])
	}
	label, width := 0, 0
	for _, row := range cells {
		label = max(label, len(row[0]))
		for _, cell := range row[1:] {
			width = max(width, len(cell))
		}
	}
	var text strings.Builder
	line := func(row []string, bar string) {
		drawn := fmt.Sprintf("  %-*s %s", label, row[0], bar)
		for _, cell := range row[1:] {
			drawn += fmt.Sprintf(" %-*s %s", width, cell, bar)
		}
		text.WriteString(strings.TrimRight(drawn, " ") + "\n")
	}
	rule := strings.Repeat(" ", label+3) + strings.Repeat("+"+strings.Repeat("-", width+2), len(cells[0])-1) + "+\n"
	if labelColumns {
		line(cells[0], " ")
	}
	for _, row := range cells[1:] {
		text.WriteString(rule)
		line(row, "|")
	}
	return text.String() + rule
}

func list(t inspect.Tensor) string {
	var rows [][]string
	for _, place := range t.Placement[:min(len(t.Placement), maxListed)] {
		rows = append(rows, []string{"", place.Box.String(), rankList(place.Ranks)})
	}
	if more := len(t.Placement) - len(rows); more > 0 {
		return table(rows) + fmt.Sprintf("  and %d more, which --json lists\n", more)
	}
	return table(rows)
}

// rankList writes ascending ranks as runs: "ranks 0-3,8".
func rankList(ranks []int) string {
	if len(ranks) == 1 {
		return fmt.Sprint("rank ", ranks[0])
	}
	var runs []string
	for rest := ranks; len(rest) > 0; {
		if len(runs) == maxRuns {
			return fmt.Sprintf("ranks %s,... (%d)", strings.Join(runs, ","), len(ranks))
		}
		n := 1
		for n < len(rest) && rest[n] == rest[0]+n {
			n++
		}
		run := fmt.Sprint(rest[0])
		if n > 1 {
			run += fmt.Sprint("-", rest[n-1])
		}
		runs, rest = append(runs, run), rest[n:]
	}
	return "ranks " + strings.Join(runs, ",")
}
