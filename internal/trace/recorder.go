// Package trace records what the ranks of a job spend their steps on, explains the result, and
// writes it as a Chrome trace.
package trace

import (
	"runtime/metrics"
	"time"
)

// A Kind is a class of work.
type Kind uint8

// The kinds. Waiting is the part of any span that a rank spent waiting for others.
const (
	Other Kind = iota
	Data
	Forward
	Backward
	Collective
	Optimizer
	Checkpoint
	Validation
	Waiting
	kinds
)

func (k Kind) String() string {
	return [kinds]string{"other", "data", "forward", "backward", "collective", "optimizer", "checkpoint", "validation", "waiting"}[min(k, Waiting)]
}

// A Span is one piece of a rank's work. A rank's spans follow each other without gaps.
type Span struct {
	Kind   Kind
	Name   int32 // in Rank.Names
	Start  time.Duration
	Length time.Duration
	Waited time.Duration
}

// A Step runs from the end of the step before, so it includes the boundary between them.
type Step struct {
	Step       int64
	Start, End time.Duration
	Samples    int   // that the rank computed
	Heap       int64 // bytes in the heap of the rank's process
}

// A Save is a checkpoint that was written in the background.
type Save struct {
	Step       int64
	Start, End time.Time
}

// A Rank is one rank's recording. Its offsets count from Origin.
type Rank struct {
	Rank   int
	Host   string
	Origin time.Time
	Names  []string
	Spans  []Span
	Steps  []Step
	Saves  []Save
}

// A Recorder belongs to the goroutine that runs a rank. It is off until Start, and costs one
// comparison a span while it is.
type Recorder struct {
	on     bool
	rank   Rank
	limit  int
	names  map[string]int32
	waited func() time.Duration
	before time.Duration // what waited gave when the open span began
	heap   [1]metrics.Sample
}

// Start begins a recording, between two steps, that is Full after about limit spans. waited
// returns the total time that the rank has waited for others.
func (r *Recorder) Start(rank, limit int, waited func() time.Duration) {
	*r = Recorder{on: true, limit: limit, names: map[string]int32{}, waited: waited}
	r.heap[0].Name = "/memory/classes/heap/objects:bytes"
	// With room for all, the recording does not show up as growing memory.
	r.rank = Rank{Rank: rank, Spans: make([]Span, 0, limit), Steps: make([]Step, 0, limit/8)}
	r.rank.Origin = time.Now()
	r.enter(Other, "boundary")
}

// Enter ends the open span and begins another.
func (r *Recorder) Enter(kind Kind, name string) {
	if r.on {
		r.enter(kind, name)
	}
}

func (r *Recorder) enter(kind Kind, name string) {
	now, waited := time.Since(r.rank.Origin), r.waited()
	if n := len(r.rank.Spans); n > 0 {
		open := &r.rank.Spans[n-1]
		open.Length = now - open.Start
		open.Waited = min(waited-r.before, open.Length) // an overlapped collective reports its wait late
	}
	index, known := r.names[name]
	if !known {
		index = int32(len(r.rank.Names))
		r.names[name], r.rank.Names = index, append(r.rank.Names, name)
	}
	r.before, r.rank.Spans = waited, append(r.rank.Spans, Span{Kind: kind, Name: index, Start: now})
}

// EndStep closes a step.
func (r *Recorder) EndStep(step int64, samples int) {
	if !r.on {
		return
	}
	r.enter(Other, "boundary")
	metrics.Read(r.heap[:])
	ended := Step{Step: step, End: r.rank.Spans[len(r.rank.Spans)-1].Start, Samples: samples, Heap: int64(r.heap[0].Value.Uint64())}
	if n := len(r.rank.Steps); n > 0 {
		ended.Start = r.rank.Steps[n-1].End
	}
	r.rank.Steps = append(r.rank.Steps, ended)
}

// Full reports whether another step like those so far would pass the limit.
func (r *Recorder) Full() bool {
	spans, steps := len(r.rank.Spans), len(r.rank.Steps)
	return steps > 0 && spans+2*spans/steps > r.limit
}

// Stop turns the recorder off, and returns what it holds.
func (r *Recorder) Stop() Rank {
	rank := r.rank
	*r = Recorder{}
	return rank
}
