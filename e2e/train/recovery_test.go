package train_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/storage"
)

// stopAndCompare preempts a job, and requires that it did each step once and has the right bits.
func stopAndCompare(t *testing.T, job *jobtest.Job, out string) {
	t.Helper()
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	last := preempted(t, job, out)
	for i, step := range job.Events("step") {
		if step.Step != int64(i+1) {
			t.Fatalf("step %d was reported in place %d", step.Step, i+1)
		}
	}
	jobtest.Undisturbed(t, out, last)
}

func TestKilledWorkersLoseNoStep(t *testing.T) {
	for name, changes := range map[string][]string{
		"alone":            {"mesh.data=1"},
		"sharded":          {"mesh.data=1", "mesh.fsdp=3", "mesh.workers=3"},
		"saving each step": {"mesh.fsdp=2", "mesh.workers=2", "checkpoint.every=1"},
	} {
		t.Run(name, func(t *testing.T) {
			out, random := jobtest.Out(t), rand.New(rand.NewPCG(3, 4))
			job := jobtest.Start(t, jobtest.Tiny(out, changes...)...)
			start := job.Await("start")
			for range 8 {
				job.Await("step", jobtest.From(start.Step+1+random.Int64N(3)))
				before, victim := pids(start), random.IntN(len(start.Workers))
				jobtest.Signal(t, before[victim], syscall.SIGKILL)
				if cause := job.Await("recovering").Cause; !strings.Contains(cause, fmt.Sprintf("pid %d) was killed by SIGKILL", before[victim])) {
					t.Errorf("worker %d was killed, but the cause is %q", victim, cause)
				}
				if start = job.Await("start"); start.From != "memory" {
					t.Errorf("recovered from %s", start.From)
				}
				for i, pid := range pids(start) {
					if (pid != before[i]) != (i == victim) {
						t.Errorf("worker %d was killed, and the pids went from %v to %v", victim, before, pids(start))
					}
				}
			}
			stopAndCompare(t, job, out)
		})
	}
}

func TestNoticeOutlivesTheWorkerThatDiesWithIt(t *testing.T) {
	out := jobtest.Out(t)
	job := jobtest.Start(t, jobtest.Tiny(out, "mesh.workers=2")...)
	victim := pids(job.Await("start"))[1]
	job.Await("step")
	jobtest.Signal(t, victim, syscall.SIGSTOP) // so that the round cannot end
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	job.Await("notice")
	jobtest.Signal(t, victim, syscall.SIGKILL)
	jobtest.Undisturbed(t, out, preempted(t, job, out))
}

func TestStalledWorkerIsNamedAndReplaced(t *testing.T) {
	for name, timeout := range map[string]string{"silent": "timeouts.heartbeat=2s", "late for a collective": "timeouts.collective=2s"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out := jobtest.Out(t)
			job := jobtest.Start(t, jobtest.Tiny(out, "mesh.workers=2", timeout)...)
			victim := pids(job.Await("start"))[1]
			job.Await("step")
			jobtest.Signal(t, victim, syscall.SIGSTOP)
			cause := strings.ToLower(job.Await("recovering").Cause)
			if !strings.Contains(cause, "rank 1") || !regexp.MustCompile("fold|reduce|barrier").MatchString(cause) {
				t.Errorf("the cause names no rank and collective: %s", cause)
			}
			job.Await("step")
			stopAndCompare(t, job, out)
		})
	}
}

func TestSuspendedJobCarriesOn(t *testing.T) {
	t.Parallel()
	out := jobtest.Out(t)
	job := jobtest.Start(t, jobtest.Tiny(out, "timeouts.heartbeat=1s")...)
	job.Await("step")
	jobtest.Signal(t, -job.PID(), syscall.SIGSTOP)
	// Another job's time limit measures out a pause longer than the heartbeat timeout.
	jobtest.Run(t, 75, jobtest.Tiny(jobtest.Out(t), "mesh.data=1", "--notice=time-limit=3s", "--grace=500ms")...)
	jobtest.Signal(t, -job.PID(), syscall.SIGCONT)
	job.Await("step", jobtest.From(job.Last("step").Step+100))
	stopAndCompare(t, job, out)
}

func TestRestartsAreBoundedAndEndWithTheCause(t *testing.T) {
	job := jobtest.Start(t, jobtest.Tiny(jobtest.Out(t), "mesh.workers=2", "--max-restarts=1")...)
	for range 2 {
		victim := pids(job.Await("start"))[1]
		job.Await("step")
		jobtest.Signal(t, victim, syscall.SIGQUIT)
	}
	job.Exits(1).Says("worker 1 (rank 1", "exited with code 2", "its last output")
}

func TestFailuresDoNotPutTimedSavesOff(t *testing.T) {
	t.Parallel()
	job := jobtest.Start(t, jobtest.Tiny(jobtest.Out(t), "mesh.data=1", "checkpoint.interval=2s", "--max-restarts=1000000")...)
	for deadline := time.Now().Add(jobtest.Patience); len(job.Events("checkpoint")) == 0; {
		if time.Now().After(deadline) {
			t.Fatal("a job that keeps failing never saves")
		}
		start := job.Await("start")
		job.Await("step", jobtest.From(start.Step+50))
		jobtest.Signal(t, pids(start)[0], syscall.SIGKILL)
	}
}

func TestLossThatIsNotFiniteStopsBeforeTheUpdate(t *testing.T) {
	diverge := []string{"optimizer.name=sgd", "optimizer.lr=1e6", "optimizer.clip=0", "checkpoint.every=1", "checkpoint.keep=1"}
	out := jobtest.Out(t)
	job := jobtest.Run(t, 1, jobtest.Tiny(out, diverge...)...).Says("was not applied")
	if len(job.Events("")) > 0 {
		t.Errorf("some lines are no JSON: %v", job.Events(""))
	}
	finite := 0
	for _, info := range list(t, out) {
		if info.Finite {
			finite++
			jobtest.Run(t, 0, "ckpt", "verify", info.URL)
		}
	}
	if finite == 0 {
		t.Error("no finite checkpoint is left")
	}

	bad := job.Last("step").Step + 1
	job = jobtest.Run(t, 0, jobtest.Tiny(jobtest.Out(t), append(diverge, "train.non_finite=skip", fmt.Sprint("train.steps=", bad))...)...)
	if last := job.Last("step"); !last.Skipped || !strings.Contains(last.Line, "null") {
		t.Errorf("step %d was not skipped: %s", bad, last.Line)
	}
}

func TestLostLockIsTakenAgain(t *testing.T) {
	out := jobtest.Out(t)
	job := jobtest.Start(t, jobtest.Tiny(out, "checkpoint.every=5")...)
	job.Await("checkpoint")
	if err := os.Remove(filepath.Join(out, storage.LockName)); err != nil {
		t.Fatal(err)
	}
	job.Await("recovering", jobtest.Saying("lock"))
	job.Await("checkpoint")
	stopAndCompare(t, job, out)
}
