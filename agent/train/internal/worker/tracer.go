package worker

import (
	"sync"
	"sync/atomic"

	"github.com/waypost/waypost/agent/train/internal/protocol"
	"github.com/waypost/waypost/internal/trace"
)

// spansInAll is shared out among the ranks of the mesh, within bounds for each.
const spansInAll, leastSpans, mostSpans = 1 << 21, 1 << 12, 1 << 18

// A tracer turns the ranks' recorders on and off between steps, as the agent asks.
type tracer struct {
	active atomic.Bool // the next boundary has something to do

	mu       sync.Mutex
	asked    []protocol.Record
	collect  *protocol.Collect
	recorded []trace.Rank // and not collected yet
	over     bool         // no more boundaries will come
}

func (g *generation) record(m protocol.Record) {
	t := &g.tracer
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.over:
		g.send(protocol.Traced{ID: m.ID, Refusal: "the job is not training at the moment"})
	case t.collect != nil:
		g.send(protocol.Traced{ID: m.ID, Refusal: "another profile is being taken; try again when it has ended"})
	default:
		t.asked = append(t.asked, m)
		t.active.Store(true)
	}
}

func (g *generation) collect(m protocol.Collect) {
	t := &g.tracer
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.collect != nil || !t.active.Load() && t.recorded == nil {
		g.send(protocol.Traced{ID: m.ID, Refusal: "the recording was lost to a restart of the workers, or to another profile; try again"})
		return
	}
	t.collect = &m
	g.deliver()
}

// deliver sends a finished recording, once it is asked for.
func (g *generation) deliver() {
	if t := &g.tracer; t.collect != nil && t.recorded != nil {
		go g.send(protocol.Traced{ID: t.collect.ID, Ranks: t.recorded})
		t.collect, t.recorded = nil, nil
	}
}

// traceBoundary is called while the ranks are at rest after a step.
func (g *generation) traceBoundary(step int64) {
	t := &g.tracer
	if !t.active.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if first := &g.replicas[0].Trace; len(t.asked) > 0 {
		limit := min(max(spansInAll/g.plan.Mesh.Size(), leastSpans), mostSpans)
		for i, replica := range g.replicas {
			replica.Trace.Start(g.setup.Ranks[i], limit, g.comms[i].Waited)
		}
		for _, m := range t.asked {
			g.send(protocol.Traced{ID: m.ID, First: step + 1})
		}
		t.asked, t.recorded = nil, nil
	} else if first.Full() || t.collect != nil && first.Filled(t.collect.Order) {
		g.stopRecording()
	}
}

func (g *generation) stopRecording() {
	t := &g.tracer
	for _, replica := range g.replicas {
		t.recorded = append(t.recorded, replica.Trace.Stop())
	}
	t.active.Store(false)
	g.deliver()
}

// endTracing is called once the ranks are at rest for good. A recording can still be collected.
func (g *generation) endTracing() {
	t := &g.tracer
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range t.asked {
		g.send(protocol.Traced{ID: m.ID, Refusal: "the job stopped before its next step"})
	}
	if t.over, t.asked = true, nil; t.active.Load() {
		g.stopRecording()
	}
}

// enter begins a span on each rank, while they are at rest.
func (g *generation) enter(kind trace.Kind, name string) {
	for _, replica := range g.replicas {
		replica.Trace.Enter(kind, name)
	}
}
