package run_test

import (
	"bytes"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/waypost/waypost/agent/run/internal/protocol"
	"github.com/waypost/waypost/checkpoint"
)

func stripes(step int64, world int) (data []byte) {
	for rank := range world {
		data = append(data, bytes.Repeat([]byte{byte(int(step) + rank)}, stripe)...)
	}
	return data
}

func TestSaveAndRestoreOnTwoHosts(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	err := runRanks(t, out, 2, 2, func(c *testClient) {
		c.open(out)
		// The ranks agree on the buffer, then only the hosts differ, and then the ranks of one host.
		for step, means := range [][]byte{{7, 7, 7, 7}, {7, 7, 8, 8}, {7, 7, 7, 9}} {
			saved := c.outcome(c.save(int64(step), 4, means[c.rank], ""))
			ensure(saved.Error == nil, "save: %v", saved.Error)
			want := []byte{means[0], means[c.rank]}[:min(step+1, 2)]
			restored, data := c.restore()
			ensure(restored == int64(step) && bytes.Equal(data[:4*stripe], stripes(restored, 4)), "step %d came back as another", step)
			ensure(bytes.Equal(data[4*stripe:], want), "step %d: rank %d got the buffers %v, want %v", step, c.rank, data[4*stripe:], want)
		}
		steps := c.call(protocol.Request{Type: protocol.List}).Steps
		ensure(slices.Equal(steps, []int64{0, 1, 2}), "the steps are %v", steps)
		c.call(protocol.Request{Type: protocol.Close})
		c.send(protocol.Request{Type: protocol.Bye})
	})
	if err != nil {
		t.Error(err)
	}
}

func TestASignalStopsAllRanksAtOneStep(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	err := runRanks(t, out, 1, 3, func(c *testClient) {
		c.open(out)
		for step := int64(1); ; step++ {
			time.Sleep(time.Duration(c.rank+1) * time.Millisecond) // the step's work
			if step == 3 && c.rank == 1 {
				c.page.Signal.Store(int64(syscall.SIGTERM))
			}
			if verdict := c.reach(step); verdict.Stop {
				saved := c.outcome(c.save(step, 3, 0, verdict.Reason)) // it fails if the steps differ
				ensure(saved.Error == nil, "save: %v", saved.Error)
				break
			}
		}
		c.send(protocol.Request{Type: protocol.Bye})
	})
	infos := must(checkpoint.List(t.Context(), out))
	if err != nil || len(infos) != 1 || infos[0].Reason != checkpoint.ReasonPreemption {
		t.Errorf("the agent returned %v and left %+v", err, infos)
	}
}

func TestASnapshotOutlivesItsClients(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	err := runRanks(t, out, 1, 2, func(c *testClient) {
		c.open(out)
		refusal := c.outcome(c.save(int64(c.rank), 2, 0, "")).Error
		ensure(refusal != nil && refusal.Kind == "diverged", "two steps in one save gave %v", refusal)
		c.save(5, 2, 0, "")
	})
	infos := must(checkpoint.List(t.Context(), out))
	if err == nil || !strings.Contains(err.Error(), "has crashed") || len(infos) != 1 || infos[0].Step != 5 {
		t.Errorf("the agent returned %v and left %+v", err, infos)
	}
}
