package preemption

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// Ranks run on real goroutines, at most slack steps apart, while rounds are answered and decided beside them.
func TestRanksSyncAtTheSameBoundary(t *testing.T) {
	const ranks, rounds, slack = 3, 500, 50
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	var gates []*Gate
	var agreed atomic.Int64
	synced := make(chan int64, ranks)
	for range ranks {
		gate := NewGate(0)
		gates = append(gates, gate)
		running.Go(func() {
			for boundary := int64(0); ctx.Err() == nil; boundary++ {
				if sync, _ := gate.Reach(ctx, boundary); sync {
					synced <- boundary
				}
				for boundary > agreed.Load()+slack && ctx.Err() == nil {
					runtime.Gosched()
				}
			}
		})
	}
	for round := uint64(1); round <= rounds; round++ {
		var step int64
		for _, gate := range gates {
			step = max(step, gate.Answer(round))
		}
		agreed.Store(step)
		for _, gate := range gates {
			gate.Decide(round, step)
		}
		for range ranks {
			if got := <-synced; got != step {
				t.Fatalf("round %d: a rank synced at %d, not %d", round, got, step)
			}
		}
	}
}

func TestRepeatsAndOldRoundsChangeNothing(t *testing.T) {
	gate := NewGate(5)
	gate.Decide(0, 0)
	if got := gate.Answer(2); got != 5 {
		t.Fatalf("answer %d before the first boundary", got)
	}
	gate.Decide(1, 5)
	if gate.Check(5) != Hold || gate.Answer(2) != 5 || gate.Answer(3) != 5 {
		t.Fatal("the rank did not hold at its answer")
	}
	gate.Decide(3, 6)
	gate.Decide(3, 5)
	if gate.Check(5) != Pass || gate.Check(6) != Sync {
		t.Fatal("the first decision did not count")
	}
	if gate.Answer(3); gate.Check(7) != Pass {
		t.Fatal("a repeated answer reopened the round")
	}
	if gate.EndAt(7); gate.Answer(4) != 7 {
		t.Fatal("a finished rank did not answer with its last step")
	}
}

func TestHoldEndsWithItsContext(t *testing.T) {
	gate, cause := NewGate(3), errors.New("generation over")
	gate.Answer(1)
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(cause)
	if _, err := gate.Reach(ctx, 3); !errors.Is(err, cause) || !strings.Contains(err.Error(), "coordinator") {
		t.Error(err)
	}
}

func TestIdleGateAllocatesNothing(t *testing.T) {
	gate, ctx := NewGate(0), t.Context()
	if allocations := testing.AllocsPerRun(100, func() { _, _ = gate.Reach(ctx, 1) }); allocations != 0 {
		t.Error(allocations)
	}
}

func BenchmarkIdleGate(b *testing.B) {
	gate, ctx := NewGate(0), b.Context()
	for boundary := int64(0); b.Loop(); boundary++ {
		_, _ = gate.Reach(ctx, boundary)
	}
}
