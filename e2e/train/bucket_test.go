package train_test

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/storage/gcstest"
)

func uploadsTensors(r gcstest.Request) bool {
	return r.Kind == gcstest.Upload && strings.Contains(r.Object, ".safetensors")
}

func TestFailedSavesInABucket(t *testing.T) {
	bucket := gcstest.Start(t)
	var denied atomic.Bool
	bucket.Inject(func(r gcstest.Request) gcstest.Fault {
		if denied.Load() && uploadsTensors(r) {
			return gcstest.Forbidden
		}
		return gcstest.Pass
	})
	out := bucket.URL("run")
	job := jobtest.Start(t, jobtest.Tiny(out, "checkpoint.every=10", "checkpoint.keep=1")...)
	job.Await("checkpoint")

	denied.Store(true)
	job.Await("warning", jobtest.Saying("training goes on"), jobtest.Saying("403"))
	denied.Store(false)
	job.Await("checkpoint", jobtest.From(job.Last("step").Step+1))

	denied.Store(true)
	job.Await("warning", jobtest.Saying("training goes on"))
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	saved := job.Exits(1).Last("checkpoint").Step
	job.Says("403", fmt.Sprintf("the checkpoint of step %d is intact", saved))
	jobtest.Run(t, 1, jobtest.Tiny(out, fmt.Sprint("train.steps=", saved+2))...).Says("the 2 steps after it are lost")

	denied.Store(false)
	jobtest.Run(t, 0, jobtest.Tiny(out, fmt.Sprint("train.steps=", saved+2), "mesh.fsdp=2")...)
	jobtest.Undisturbed(t, out, saved+2)
}

func TestFailedLastSaveNamesACheckpointThatCommitsAfterIt(t *testing.T) {
	bucket := gcstest.Start(t)
	denied := make(chan struct{})
	deny := sync.OnceFunc(func() { close(denied) })
	bucket.Inject(func(r gcstest.Request) gcstest.Fault {
		if uploadsTensors(r) && strings.Contains(r.Object, "step-00000007-") {
			deny()
			return gcstest.Forbidden
		}
		if r.Kind == gcstest.Upload && strings.HasSuffix(r.Object, "manifest.json") {
			<-denied
		}
		return gcstest.Pass
	})
	jobtest.Run(t, 1, jobtest.Tiny(bucket.URL("run"), "checkpoint.every=5", "train.steps=7")...).
		Says("403", "the checkpoint of step 5 is intact, and the 2 steps after it are lost")
}

func TestSavesDoNotPileUpBehindSlowCommits(t *testing.T) {
	bucket := gcstest.Start(t)
	bucket.Inject(func(r gcstest.Request) gcstest.Fault {
		if r.Kind == gcstest.Upload && strings.HasSuffix(r.Object, "manifest.json") {
			time.Sleep(50 * time.Millisecond)
		}
		return gcstest.Pass
	})
	job := jobtest.Run(t, 0, jobtest.Tiny(bucket.URL("run"), "checkpoint.every=1", "train.steps=16")...)
	var step int64
	for _, e := range job.Events() {
		if e.Kind == "step" {
			step = e.Step
		} else if e.Kind == "checkpoint" && step > e.Step+4 && e.Seconds < 2 { // a later commit is overdue, and not waited for
			t.Errorf("step %d was committed only after step %d", e.Step, step)
		}
	}
}

// holdUploads keeps the tensors of step 5 from the bucket, and returns a channel that tells when
// some have arrived.
func holdUploads(bucket *gcstest.Server) <-chan struct{} {
	arrived := make(chan struct{}, 100)
	bucket.Inject(func(r gcstest.Request) gcstest.Fault {
		if uploadsTensors(r) && strings.Contains(r.Object, "step-00000005-") {
			arrived <- struct{}{}
			return gcstest.Stall
		}
		return gcstest.Pass
	})
	return arrived
}

func TestPreemptionDoesNotQueueBehindASlowSave(t *testing.T) {
	bucket := gcstest.Start(t)
	out := bucket.URL("run")
	holdUploads(bucket)
	job := jobtest.Start(t, jobtest.Tiny(out, "checkpoint.every=5", "--grace=1h")...)
	job.Await("step", jobtest.From(10)) // and there it waits for its buffer
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	job.Await("warning", jobtest.Saying("gave up the save of step 5"))
	jobtest.Undisturbed(t, out, preempted(t, job, out))
}

func TestPreemptionDoesNotQueueBehindASlowSaveThatRecoveryAwaits(t *testing.T) {
	bucket := gcstest.Start(t)
	out := bucket.URL("run")
	holdUploads(bucket)
	job := jobtest.Start(t, jobtest.Tiny(out, "checkpoint.every=5", "--grace=1h")...)
	victim := pids(job.Await("start"))[0]
	job.Await("step", jobtest.From(10))
	jobtest.Signal(t, victim, syscall.SIGKILL)
	jobtest.Eventually(t, "the worker is reaped", func() bool { return syscall.Kill(victim, 0) != nil })
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	job.Await("warning", jobtest.Saying("gave up the save of step 5"))
	jobtest.Undisturbed(t, out, preempted(t, job, out))
}

func TestNoticeEndsSlowChecksBeforeTheStart(t *testing.T) {
	bucket := gcstest.Start(t)
	bucket.Inject(func(gcstest.Request) gcstest.Fault { return gcstest.Stall })
	job := jobtest.Start(t, jobtest.Tiny(jobtest.Out(t), "data.format=text", "--data="+bucket.URL("book.txt"))...)
	jobtest.Eventually(t, "the job asks for its data", func() bool { return bucket.Count() > 0 })
	jobtest.Signal(t, job.PID(), syscall.SIGINT)
	if cause := job.Exits(75).Last("preempted").Cause; !strings.Contains(cause, "SIGINT before") {
		t.Errorf("the cause is %q", cause)
	}
}

func TestGraceShorterThanTheSave(t *testing.T) {
	t.Setenv("WAYPOST_GCS_LEASE", "2s")
	bucket := gcstest.Start(t)
	out := bucket.URL("run")
	jobtest.Run(t, 0, jobtest.Tiny(out, "train.steps=2", "--grace=1us")...).Says("leaves only 1µs")

	arrived := holdUploads(bucket)
	job := jobtest.Start(t, jobtest.Tiny(out, "checkpoint.every=5")...)
	job.Await("step", jobtest.From(10))
	<-arrived
	jobtest.Signal(t, -job.PID(), syscall.SIGKILL)
	job.Wait()

	// The successor takes the dead job's lease over by itself.
	bucket.Inject(nil)
	if start := jobtest.Run(t, 0, jobtest.Tiny(out, "train.steps=8", "checkpoint.every=5")...).Last("start"); start.Step != 2 {
		t.Errorf("resumed from step %d, want 2", start.Step)
	}
	jobtest.Undisturbed(t, out, 8)
}

func TestNoRecoveryOrNoticeWaitsForTheCatalogsScan(t *testing.T) {
	bucket := gcstest.Start(t)
	out := bucket.URL("run")
	jobtest.Run(t, 0, jobtest.Tiny(out, "checkpoint.every=1", "checkpoint.keep=0", "train.steps=70")...)
	scans := make(chan struct{}, 100)
	bucket.Inject(func(r gcstest.Request) gcstest.Fault {
		if !strings.Contains(r.Object, "step-00000001-") { // retention does not look so far back
			return gcstest.Pass
		}
		scans <- struct{}{}
		return gcstest.Stall
	})
	job := jobtest.Start(t, jobtest.Tiny(out, "checkpoint.keep=0")...)
	start := job.Await("start")
	<-scans
	jobtest.Signal(t, start.Workers[0].PID, syscall.SIGKILL)
	job.Await("start")
	<-scans // each generation scans
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	job.Exits(75)
	if len(scans) > 0 {
		t.Error("the job waited until a stalled read was tried again")
	}
}
