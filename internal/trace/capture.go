package trace

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"
)

// A Capture holds the same whole steps of every rank, on one clock.
type Capture struct {
	Ranks       []Rank
	First, Last int64
}

// Merge cuts recordings down to the steps that all have, within first and last.
func Merge(ranks []Rank, first, last int64) (*Capture, error) {
	for _, r := range ranks {
		if len(r.Steps) == 0 {
			return nil, fmt.Errorf("rank %d stopped before it had run a whole step", r.Rank)
		}
		first, last = max(first, r.Steps[0].Step), min(last, r.Steps[len(r.Steps)-1].Step)
	}
	if len(ranks) == 0 || first > last {
		return nil, errors.New("the ranks stopped before all had run one whole step")
	}
	for i := range ranks {
		r := &ranks[i]
		r.Steps = slices.DeleteFunc(r.Steps, func(s Step) bool { return s.Step < first || s.Step > last })
		start, end := r.Steps[0].Start, r.Steps[len(r.Steps)-1].End
		r.Spans = slices.DeleteFunc(r.Spans, func(s Span) bool { return s.Start+s.Length <= start || s.Start >= end })
		r.Saves = slices.DeleteFunc(r.Saves, func(s Save) bool { return s.End.Sub(r.Origin) < start || s.Start.Sub(r.Origin) > end })
	}
	slices.SortFunc(ranks, func(a, b Rank) int { return cmp.Compare(a.Rank, b.Rank) })
	return &Capture{ranks, first, last}, nil
}

// The threads of a rank's process in a Chrome trace.
const (
	stepThread = 1 + iota
	saveThread
)

// WriteChrome writes the JSON that Perfetto and chrome://tracing open, with a process for each rank.
func (c *Capture) WriteChrome(w io.Writer) error {
	out := bufio.NewWriterSize(w, 1<<16)
	base := c.Ranks[0].Origin
	zero := time.Duration(math.MaxInt64)
	for _, r := range c.Ranks {
		zero = min(zero, r.Origin.Sub(base)+r.Steps[0].Start)
	}
	separator := `{"displayTimeUnit":"ms","traceEvents":[`
	for _, r := range c.Ranks {
		event := func(format string, args ...any) {
			fmt.Fprintf(out, "%s\n{\"pid\":%d,", separator, r.Rank)
			fmt.Fprintf(out, format, args...)
			separator = ","
		}
		shift := r.Origin.Sub(base) - zero
		slice := func(thread int, category, name string, start, end time.Duration) {
			start, end = max(0, shift+start), max(0, shift+end)
			event(`"tid":%d,"ph":"X","cat":"%s","name":%s,"ts":%.3f,"dur":%.3f}`, thread, category, name, float64(start)/1e3, float64(end-start)/1e3)
		}
		event(`"ph":"M","name":"process_name","args":{"name":%s}}`, quote(fmt.Sprintf("rank %d (%s)", r.Rank, r.Host)))
		event(`"tid":%d,"ph":"M","name":"thread_name","args":{"name":"steps"}}`, stepThread)
		for _, s := range r.Steps {
			slice(stepThread, "step", fmt.Sprintf(`"step %d"`, s.Step), s.Start, s.End)
			event(`"ph":"C","name":"heap","ts":%.3f,"args":{"bytes":%d}}`, float64(shift+s.End)/1e3, s.Heap)
		}
		names := make([]string, len(r.Names))
		for i, name := range r.Names {
			names[i] = quote(name)
		}
		for _, s := range r.Spans {
			slice(stepThread, s.Kind.String(), names[s.Name], s.Start, s.Start+s.Length)
			if s.Waited > 0 { // only the sum is known, and most of it comes first
				slice(stepThread, Waiting.String(), `"waiting"`, s.Start, s.Start+s.Waited)
			}
		}
		if len(r.Saves) > 0 {
			event(`"tid":%d,"ph":"M","name":"thread_name","args":{"name":"this host's saves"}}`, saveThread)
		}
		previous := time.Duration(math.MinInt64)
		for _, s := range r.Saves { // the slices of a thread may not overlap
			end := s.End.Sub(r.Origin)
			slice(saveThread, Checkpoint.String(), fmt.Sprintf(`"save step %d"`, s.Step), max(previous, s.Start.Sub(r.Origin)), end)
			previous = end
		}
	}
	fmt.Fprintln(out, "\n]}")
	return out.Flush()
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // any string can be encoded
	return string(quoted)
}

// An Order says how far to record: Steps whole steps from First on or, with no Steps, whole steps
// until Duration has passed.
type Order struct {
	First    int64
	Steps    int64
	Duration time.Duration
}

// Filled reports whether the recorder holds all that an order asks for.
func (r *Recorder) Filled(o Order) bool {
	steps := r.rank.Steps
	if len(steps) == 0 {
		return false
	}
	last := steps[len(steps)-1]
	first := steps[min(max(0, o.First-steps[0].Step), int64(len(steps)-1))]
	return last.Step-o.First >= max(o.Steps, 1)-1 && last.End-first.Start >= o.Duration
}
