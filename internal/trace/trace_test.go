package trace

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"
)

// healthy returns three ranks that have run nine steps of 100 ms.
func healthy() []Rank {
	ranks := make([]Rank, 3)
	for i := range ranks {
		r := Rank{Rank: i, Host: `"<host>"`, Origin: time.Unix(1000, int64(i)), Names: []string{`a "layer"`}}
		for step := range 9 {
			start := time.Duration(step) * 100 * time.Millisecond
			r.Steps = append(r.Steps, Step{Step: int64(step + 1), Start: start, End: start + 100*time.Millisecond, Samples: 4, Heap: 1 << 20})
			for span := range 10 {
				r.Spans = append(r.Spans, Span{Kind: Forward, Start: start + time.Duration(span)*10*time.Millisecond, Length: 10 * time.Millisecond, Waited: 3 * time.Millisecond})
			}
		}
		ranks[i] = r
	}
	return ranks
}

func TestFindings(t *testing.T) {
	spend := func(kind Kind) func(*Rank, int) { return func(r *Rank, step int) { r.Spans[10*step].Kind = kind } }
	for want, change := range map[string]func(r *Rank, step int){
		"[]": func(r *Rank, step int) { r.Steps[step].Heap, r.Steps[step].Samples = int64(step%3)<<30, 1 }, // garbage, and a short micro-batch
		"[slow_rank 1]": func(r *Rank, step int) {
			for i := range 10 {
				r.Spans[10*step+i].Waited = 0
			}
		},
		"[idle_rank 1]":      func(r *Rank, step int) { r.Steps[step].Samples = 0 },
		"[starved_input 1]":  spend(Data),
		"[frequent_saves]":   spend(Checkpoint),
		"[growing_memory 1]": func(r *Rank, step int) { r.Steps[step].Heap += int64(step) << 20 },
	} {
		ranks := healthy()
		for step := range 9 {
			change(&ranks[1], step)
		}
		capture, err := Merge(ranks, 1, 9)
		if err != nil {
			t.Fatal(err)
		}
		var found []any
		for _, finding := range capture.Report().Findings {
			if found = append(found, finding.Kind); finding.Rank != nil {
				found = append(found, *finding.Rank)
			}
		}
		if got := fmt.Sprint(found); got != want {
			t.Errorf("found %s, want %s", got, want)
		}
	}
}

func TestTheTraceHasTheStepsThatAllRanksHave(t *testing.T) {
	ranks := healthy()
	ranks[0].Steps, ranks[2].Steps = ranks[0].Steps[2:], ranks[2].Steps[:4]
	capture, err := Merge(ranks, 1, 9)
	if err != nil {
		t.Fatal(err)
	}
	var written bytes.Buffer
	var file struct{ TraceEvents []struct{ Name, Cat string } }
	if err := errors.Join(capture.WriteChrome(&written), json.Unmarshal(written.Bytes(), &file)); err != nil {
		t.Fatal(err)
	}
	counts := map[string]int{}
	for _, e := range file.TraceEvents {
		counts[e.Name]++
	}
	if got := []int{counts["step 2"], counts["step 3"], counts["step 4"], counts["step 5"], counts[`a "layer"`], counts["waiting"]}; !slices.Equal(got, []int{0, 3, 3, 0, 60, 60}) {
		t.Errorf("the events are %v", counts)
	}
	if _, err := Merge(healthy(), 10, 20); err == nil {
		t.Error("an empty capture was accepted")
	}
}

func TestARecordingFillsWithoutAllocating(t *testing.T) {
	var r Recorder
	var step int64
	run := func() {
		for range 20 {
			r.Enter(Forward, "layer")
		}
		step++
		r.EndStep(step, 1)
	}
	off := testing.AllocsPerRun(10, run)
	r.Start(0, 1000, func() time.Duration { return 0 })
	order := Order{First: step + 3, Steps: 20}
	if on := testing.AllocsPerRun(20, run); off > 0 || on > 0 || r.Filled(order) {
		t.Errorf("%v and %v allocations a step, or filled a step early", off, on)
	}
	if run(); !r.Filled(order) {
		t.Error("not filled")
	}
	for !r.Full() {
		run()
	}
	if spans := r.Stop().Spans; cap(spans) != 1000 {
		t.Errorf("the spans grew to %d", cap(spans))
	}
}

func BenchmarkSpan(b *testing.B) {
	var r Recorder
	for i := 0; b.Loop(); i++ {
		if i%(1<<16-1) == 0 {
			r.Start(0, 1<<16, func() time.Duration { return 0 })
		}
		r.Enter(Forward, "transformer.h.11")
	}
}
