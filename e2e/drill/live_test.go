package drill_test

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

// live starts an endless job and a live drill on it, and returns once the job has been preempted.
func live(t *testing.T, flags ...string) (drill *jobtest.Job, job []string, step int64) {
	name := rand.Text()
	job = jobtest.Tiny(jobtest.Out(t), "--job="+name, "mesh.data=1")
	first := jobtest.Start(t, job...)
	first.Await("step")
	drill = jobtest.Start(t, append([]string{"drill", "--json", "--job", name}, flags...)...)
	return drill, job, first.Exits(75).Last("preempted").Step
}

func TestLive(t *testing.T) {
	t.Parallel()
	drill, job, step := live(t)
	jobtest.Start(t, job...)
	result := reportOf(t, drill.Exits(0)).Scenarios[0]
	if *result.SyncStep != step || result.StepsLost != 0 || result.RecoverySeconds <= 0 {
		t.Errorf("the job stopped at step %d, and the report says %+v", step, result)
	}
}

func TestLiveFailsIfTheCommitIsLate(t *testing.T) {
	t.Parallel()
	drill, job, _ := live(t, "--grace=1us")
	jobtest.Start(t, job...)
	requireProblem(t, reportOf(t, drill.Exits(1)).Scenarios[0], "missed the grace period")
}

func TestLiveFailsIfTheJobStaysAway(t *testing.T) {
	t.Parallel()
	drill, _, _ := live(t, "--timeout=2s")
	// On a loaded machine the commit may be what is late.
	if result := reportOf(t, drill.Exits(1)).Scenarios[0]; result.SyncStep != nil {
		requireProblem(t, result, "no sign of the job's return")
	} else if !strings.Contains(result.Problems[0], "no sign of the job's commit") {
		t.Errorf("got %q", result.Problems)
	}
}

func TestLiveNeedsItsJob(t *testing.T) {
	t.Parallel()
	jobtest.Run(t, 1, "drill", "--job=absent").Says("no job")
}
