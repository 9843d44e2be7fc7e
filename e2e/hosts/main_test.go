// Package hosts_test runs jobs of several agents: on loopback and, with the tag netns, in network
// namespaces.
package hosts_test

import (
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/internal/observe"
)

func TestMain(m *testing.M) { jobtest.Main(m) }

// secretFlag makes a secret.
func secretFlag(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "secret")
	if err := auth.New().Write(path); err != nil {
		t.Fatal(err)
	}
	return "--secret-file=" + path
}

func hosts(n int) func(observe.Event) bool {
	return func(e observe.Event) bool { return e.Hosts == n }
}

// trainOn waits until each agent has done a step beyond all that any has reported.
func trainOn(agents ...*jobtest.Job) {
	var latest int64
	for _, agent := range agents {
		for _, e := range agent.Events("start", "step") {
			latest = max(latest, e.Step)
		}
	}
	for _, agent := range agents {
		agent.Await("step", jobtest.From(latest+2))
	}
}

// stopTogether signals the last agent, and requires all to stop at one step with the right bits.
func stopTogether(t *testing.T, out string, agents ...*jobtest.Job) int64 {
	t.Helper()
	jobtest.Signal(t, agents[len(agents)-1].PID(), syscall.SIGTERM)
	return stoppedTogether(t, out, agents...)
}

func stoppedTogether(t *testing.T, out string, agents ...*jobtest.Job) int64 {
	t.Helper()
	var steps []int64
	for _, agent := range agents {
		steps = append(steps, agent.Exits(75).Last("preempted").Step)
	}
	if slices.Min(steps) != slices.Max(steps) {
		t.Fatalf("the hosts stopped at the steps %v", steps)
	}
	jobtest.Undisturbed(t, out, steps[0])
	return steps[0]
}
