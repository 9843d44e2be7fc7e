package collectives_test

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/waypost/waypost/collectives"
)

type (
	span = collectives.Span
	part = collectives.Part
)

func TestInvalidCalls(t *testing.T) {
	halves := []span{{0, 2}, {2, 4}}
	for phrase, call := range map[string]func(g *collectives.Group, buf []float32) error{
		"no such reduction":      func(g *collectives.Group, buf []float32) error { return collectives.AllReduce(g, buf, 9) },
		"root 2), but its group": func(g *collectives.Group, buf []float32) error { return collectives.Broadcast(g, buf, 2) },
		"3 contributors":         func(g *collectives.Group, _ []float32) error { return g.Fold(nil, 3, true) },
		"dst overlaps src":       func(g *collectives.Group, buf []float32) error { return collectives.AllToAll(g, buf, buf) },
		"dst has 0 elements":     func(g *collectives.Group, buf []float32) error { return collectives.AllToAll(g, nil, buf) },
		"2 equal blocks":         func(g *collectives.Group, buf []float32) error { return collectives.AllToAll(g, buf[:1], buf[3:]) },
		"1 spans for 2 ranks":    func(g *collectives.Group, buf []float32) error { return g.Gather([]part{{buf, halves[:1], nil}}) },
		"Full has 3 elements":    func(g *collectives.Group, buf []float32) error { return g.Gather([]part{{buf[:3], halves, nil}}) },
		"Shard has 0 elements":   func(g *collectives.Group, buf []float32) error { return g.Gather([]part{{buf, halves, nil}}) },
		"outside its own span":   func(g *collectives.Group, buf []float32) error { return g.Gather([]part{{buf, halves, buf[1:3]}}) },
		"overlaps span": func(g *collectives.Group, buf []float32) error {
			return g.Fold([]part{{buf, []span{{0, 4}, {0, 4}}, buf}}, 2, true)
		},
		"with different spans": func(g *collectives.Group, buf []float32) error {
			spans := [][]span{halves, {halves[1], halves[0]}}[g.Rank()]
			return g.Gather([]part{{buf, spans, make([]float32, 2)}})
		},
	} {
		for _, placement := range []string{"aa", "ab"} {
			comms := join(t, configure(t, placement, 64))
			for _, err := range each(2, func(rank int) error {
				return call(comms[rank].World(), must(collectives.Alloc[float32](comms[rank], 4)))
			}) {
				wantFailure(t, err, collectives.Mismatch, nil, phrase)
			}
		}
	}
}

func TestCallsOnDifferentGroups(t *testing.T) {
	for _, placement := range []string{"aaa", "abc"} {
		comms := join(t, configure(t, placement, 0))
		for _, err := range each(2, func(rank int) error {
			return must(comms[rank].Group([]int{0, 1, 2}[:2+rank])).Barrier()
		}) {
			wantFailure(t, err, collectives.Mismatch, []int{0, 1}, "on different groups")
		}
	}
}

func TestBadGroupsAndAllocs(t *testing.T) {
	c := join(t, configure(t, "aa", 100))[0]
	for phrase, ranks := range map[string][]int{"does not hold rank 0": {1}, "twice": {0, 0}, "beyond": {0, 2}} {
		_, err := c.Group(ranks)
		wantText(t, err, phrase)
	}
	must(collectives.Alloc[uint8](c, 1))
	_, err := collectives.Alloc[float32](c, 17)
	wantText(t, err, "17 float32: 64 of the 128 bytes")
	_, err = collectives.NewSegment(2, math.MaxInt)
	wantText(t, err, "64 TiB")
}

func TestReplicasFoldTheSameSpan(t *testing.T) {
	succeed(t, join(t, configure(t, "aab", 1<<10)), func(rank int, c *collectives.Comm) error {
		// Any other order of these additions gives another sum.
		p := part{load(c, []float32{[]float32{1e8, -1e8, 1}[rank]}), slices.Repeat([]span{{0, 1}}, 3), []float32{3}}
		return cmp.Or(c.World().Fold([]part{p}, 3, false), same("fold", p.Shard, []float32{1}))
	})
}

func TestStartedCallsRunInTheBackground(t *testing.T) {
	const calls = 200 // more than the queue holds
	comms := join(t, configure(t, "ab", 1<<10))
	started := make(chan struct{})
	succeed(t, comms, func(rank int, c *collectives.Comm) error {
		parts := []part{{load(c, []float32{1, 1}), []span{{0, 1}, {1, 2}}, []float32{0}}}
		if rank == 1 {
			<-started
		}
		for i := range calls {
			if c.World().StartFold(parts, 2, false); rank == 0 && i == 0 {
				close(started)
			}
		}
		return cmp.Or(c.World().Barrier(), same("fold", parts[0].Shard, []float32{2 * calls}))
	})
}

func TestAbortKeepsTheCause(t *testing.T) {
	configs := configure(t, "aab", 0)
	comms, cause := join(t, configs), errors.New("the loss is not finite")
	errs := each(3, func(rank int) error {
		if rank == 1 {
			comms[1].Abort(cause)
		}
		return comms[rank].World().Barrier()
	})
	for _, err := range errs {
		wantFailure(t, err, collectives.Aborted, []int{1}, cause.Error())
	}
	if !errors.Is(errs[0], cause) {
		t.Errorf("%v does not wrap the cause", errs[0])
	}
}

func TestWaitingIsCounted(t *testing.T) {
	for _, placement := range []string{"aa", "ab"} {
		configs := configure(t, placement, 0)
		comms := join(t, configs)
		succeed(t, comms, func(rank int, c *collectives.Comm) error {
			if rank == 1 {
				eventually(t, "rank 0 to sleep", func() bool { return configs[0].Segment.Status()[0].Awaiting == 1 })
			}
			return c.World().Barrier()
		})
		if status := configs[0].Segment.Status()[0]; status.Waited <= 0 || status != (collectives.RankStatus{Calls: 1, Awaiting: -1, Waited: comms[0].Waited()}) {
			t.Errorf("rank 0 shows %+v, and waited %v", status, comms[0].Waited())
		}
	}
}
