package hosts_test

import (
	"syscall"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

// Three hosts have four ranks, so one team spans two hosts.
func TestSplitModelIsReplacedFromReplicas(t *testing.T) {
	t.Parallel()
	model := []string{"mesh.tensor=2", "train.freeze=*.h.0"}
	f := newFleet(t, append(model, "--nodes=3", "validation.every=2", "validation.samples=5", "timeouts.heartbeat=3s")...)
	agents := []*jobtest.Job{f.start(0), f.start(1), f.start(2)}
	trainOn(agents...)
	jobtest.Signal(t, -agents[2].PID(), syscall.SIGKILL)
	agents[2].Wait()
	agents[2] = f.start(2)
	if start := agents[2].Await("start"); start.From != "replica" {
		t.Errorf("the successor started with %s", start.Line)
	}
	trainOn(agents...)
	jobtest.Signal(t, agents[1].PID(), syscall.SIGTERM)
	jobtest.Undisturbed(t, f.out, agents[0].Exits(75).Last("preempted").Step, model...)
}
