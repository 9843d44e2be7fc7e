// Package preemption stops many ranks at one step when any of their hosts is about to be taken away.
//
// A Source raises a Notice, and the coordinator opens a round. For each rank, a goroutine other than
// the training one calls Gate.Answer. The coordinator commits the highest answer, Gate.Decide passes it
// on, and every rank's Gate.Reach reports a sync point at that same boundary.
//
// Boundary n lies after step n and before step n+1.
package preemption

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
)

// Verdict is what a rank must do at a boundary.
type Verdict int

// The verdicts.
const (
	Pass Verdict = iota // go on to the next step
	Hold                // wait for the decision, then ask again
	Sync                // this is the sync point
)

// Gate is one rank's side of the sync-point protocol. It does no I/O, and serves any number of rounds.
type Gate struct {
	// Check writes reached and then reads open; Answer writes open and then reads reached.
	// So either the answer lies beyond the boundary, or the rank sees the round there.
	reached atomic.Int64
	open    atomic.Bool

	mu       sync.Mutex
	last     int64
	round    uint64
	answer   int64
	step     int64
	decided  bool
	decision chan struct{} // closed when the round is decided or replaced
}

// NewGate returns a gate for a rank whose first call to Reach or Check will be at boundary first.
func NewGate(first int64) *Gate {
	g := &Gate{last: math.MaxInt64}
	g.reached.Store(first - 1)
	return g
}

// Reach is called by the training goroutine at every boundary, in order, and reports whether it is a
// sync point. With no round open it costs two atomic operations. It blocks between the rank's answer
// and the decision, until ctx ends.
func (g *Gate) Reach(ctx context.Context, boundary int64) (bool, error) {
	for {
		verdict, decision := g.check(boundary)
		if verdict != Hold {
			return verdict == Sync, nil
		}
		select {
		case <-decision:
		case <-ctx.Done():
			return false, fmt.Errorf("wait after step %d for the coordinator to choose the sync point: %w", boundary, context.Cause(ctx))
		}
	}
}

// Check is Reach without the blocking.
func (g *Gate) Check(boundary int64) Verdict {
	verdict, _ := g.check(boundary)
	return verdict
}

func (g *Gate) check(boundary int64) (Verdict, <-chan struct{}) {
	g.reached.Store(boundary)
	if !g.open.Load() {
		return Pass, nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.decided && boundary >= g.step:
		g.open.Store(false)
		return Sync, nil
	case !g.decided && boundary >= g.answer:
		return Hold, g.decision
	}
	return Pass, nil
}

// Answer returns the first boundary that the rank has not passed, and makes it hold there until Decide.
// Round ids count from 1 and grow; asking again gives the same answer.
func (g *Gate) Answer(round uint64) int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	if round <= g.round {
		return g.answer
	}
	holding := g.decision != nil && !g.decided
	if holding {
		close(g.decision)
	}
	g.open.Store(true)
	g.round, g.decided, g.decision = round, false, make(chan struct{})
	if !holding {
		g.answer = min(g.reached.Load()+1, g.last)
	}
	return g.answer
}

// Decide gives the sync point of the round last answered. Repeats and other rounds are ignored.
func (g *Gate) Decide(round uint64, step int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if round == g.round && g.decision != nil && !g.decided {
		g.step, g.decided = step, true
		close(g.decision)
	}
}

// EndAt says that boundary last is the rank's last, so that no answer lies beyond it. Call it as soon
// as that is known. A rank may have passed its last boundary when that becomes the sync point, so the
// last step must be saved in any case.
func (g *Gate) EndAt(last int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.last = last
}
