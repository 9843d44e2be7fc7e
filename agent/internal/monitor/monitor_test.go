package monitor

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/internal/dashboard"
	"github.com/waypost/waypost/internal/history"
)

// observe runs a job's first host through some events.
func observe(t testing.TB, out string, events func(*Monitor)) {
	m := New(Options{Job: "job", Out: out, Address: dashboard.AnyPort, Emit: func(e event.Event) { t.Error(e) }})
	m.Enter(0)
	events(m)
	m.Finish(event.End{Outcome: "done"}, false)
	m.Close()
}

func TestAScriptWritesOnlyWhereItHasSaved(t *testing.T) {
	for _, saves := range []bool{false, true} {
		out := t.TempDir()
		observe(t, map[bool]string{false: out}[saves], func(m *Monitor) {
			m.Observe(event.Start{})
			m.Observe(event.Step{Step: 1, Loss: event.Unknown, Seconds: 1})
			if saves {
				m.Observe(event.Checkpoint{Step: 1, URL: filepath.Join(out, "step-1")})
			}
		})
		if files, _ := os.ReadDir(filepath.Join(out, history.Folder)); len(files) > 0 != saves {
			t.Errorf("with saves %v, the history is %v", saves, files)
		}
	}
}

// BenchmarkStep is all that a step costs the agent with profiling off: its metrics, and storing it.
func BenchmarkStep(b *testing.B) {
	observe(b, b.TempDir(), func(m *Monitor) {
		m.Observe(event.Start{From: "seed"})
		for step := range int64(b.N) {
			m.Observe(event.Step{Step: step + 1, Loss: 1, GradNorm: 1, Seconds: 1, Tokens: 1})
		}
	})
}
