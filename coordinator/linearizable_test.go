package coordinator_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/waypost/waypost/coordinator"
)

type operation struct {
	name string
	a, b uint64
}

// model is the catalog and a one-host job's rounds, as a plain sequential program.
type model struct {
	catalog          string // "step@sequence " for each entry
	sequence         uint64
	open, closed     uint64 // round ids; open is 0 if there is none
	decided, wanting bool
}

// step returns the next state and the operation's output.
func (m model) step(op operation) (model, string) {
	switch op.name {
	case "commit": // a, and delete b
		entries := strings.Fields(m.catalog)
		is := func(step uint64) func(string) bool {
			return func(entry string) bool { return strings.HasPrefix(entry, fmt.Sprint(step, "@")) }
		}
		if !slices.ContainsFunc(entries, is(op.a)) {
			m.sequence++
			entries = append(entries, fmt.Sprint(op.a, "@", m.sequence))
		}
		m.catalog = strings.Join(slices.DeleteFunc(entries, is(op.b)), " ")
	case "list":
		return m, m.catalog
	case "request":
		if m.decided {
			m.wanting = true
			return m, fmt.Sprint(m.open + 1)
		}
		m.open = m.closed + 1
		return m, fmt.Sprint(m.open)
	case "answer":
		m.decided = m.decided || m.open == op.a
	case "complete":
		if m.decided && m.open == op.a {
			if m.closed, m.open, m.decided = m.open, 0, false; m.wanting {
				m.open, m.wanting = m.closed+1, false
			}
		}
	case "status":
		return m, fmt.Sprint(m.open, m.decided, m.closed)
	}
	return m, ""
}

var porcupineModel = porcupine.Model{
	Init: func() any { return model{} },
	Step: func(state, input, output any) (bool, any) {
		next, want := state.(model).step(input.(operation))
		return want == output, next
	},
}

type recorder struct {
	start time.Time
	round atomic.Uint64 // the latest one seen

	mu      sync.Mutex
	history []porcupine.Operation
}

func (r *recorder) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.history)
}

// perform runs a random operation to its end, through whatever faults.
func (r *recorder) perform(ctx context.Context, id int, client *coordinator.Client, g *coordinator.Generation) {
	op := operation{name: []string{"commit", "list", "request", "answer", "complete", "status"}[rand.N(6)], a: max(1, r.round.Load())}
	call, output := time.Since(r.start), ""
	switch op.name {
	case "commit":
		op.a, op.b = rand.Uint64N(5), rand.Uint64N(5)
		check(record(ctx, client, int64(op.a), fmt.Sprint("/out/", op.b)))
	case "list":
		var entries []string
		for _, entry := range must(client.Checkpoints(ctx, coordinator.CatalogQuery{})) {
			entries = append(entries, fmt.Sprint(entry.Step, "@", entry.Sequence))
		}
		output = strings.Join(entries, " ")
	case "request":
		output = fmt.Sprint(must(client.Steer(ctx, "job", coordinator.Save)).Round)
	case "answer":
		check(g.Answer(ctx, op.a, 1))
	case "complete":
		check(g.Complete(ctx, op.a))
	case "status":
		job := must(client.Job(ctx, "job"))
		output = fmt.Sprint(job.Round.GetId(), job.Round.GetStep() == 1, job.LastRound.GetId())
		r.round.Store(job.Round.GetId())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history = append(r.history, porcupine.Operation{ClientId: id, Input: op, Output: output, Call: int64(call), Return: int64(time.Since(r.start))})
}

func TestHistoriesAreLinearizable(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	h := startJob(t, c.client, 1, coordinator.JoinOptions{})[0]
	r := &recorder{start: time.Now()}
	var clients sync.WaitGroup
	var stop atomic.Bool
	for id := range 4 {
		client := connect(t, c.clientOptions(fmt.Sprint("client", id)))
		clients.Go(func() {
			for ; !stop.Load(); time.Sleep(rand.N(4 * time.Millisecond)) {
				r.perform(context.Background(), id, client, h.g)
			}
		})
	}
	progress := func(fault string) {
		goal := r.count() + 100
		eventually(t, "progress under "+fault, func() bool { return r.count() >= goal })
	}
	for range 2 {
		leader := c.leader()
		c.stop(leader)
		progress("a dead leader")
		c.start(leader)

		c.isolate(c.leader(), "client0")
		progress("a leader and a client in the minority")
		c.isolate()

		c.change(func() { c.loss = 0.02 })
		progress("lost requests and replies")
		c.change(func() { c.loss = 0 })

		check(c.client().Snapshot(t.Context()))
		c.stop(c.peers...)
		c.start(c.peers...)
		progress("a restart of all nodes")
	}
	stop.Store(true)
	clients.Wait()

	if result := porcupine.CheckOperationsTimeout(porcupineModel, r.history, patience); result != porcupine.Ok {
		t.Fatalf("%v: %v", result, r.history)
	}
	// The checker must notice a stale read: the empty catalog, after everything else.
	end := int64(time.Since(r.start))
	stale := append(r.history,
		porcupine.Operation{Input: operation{"commit", 1, 2}, Output: "", Call: end, Return: end + 1},
		porcupine.Operation{Input: operation{name: "list"}, Output: "", Call: end + 2, Return: end + 3})
	if result := porcupine.CheckOperationsTimeout(porcupineModel, stale, patience); result != porcupine.Illegal {
		t.Errorf("a stale read is %v", result)
	}
	t.Logf("%d operations", len(r.history))
}
