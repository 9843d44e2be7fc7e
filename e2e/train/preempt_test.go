package train_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/internal/observe"
)

// opticks is a few epochs' worth of real text for the tiny job.
func opticks(t *testing.T, size int) []string {
	t.Helper()
	text := strings.Repeat("My Design in this Book is not to explain the Properties of Light by Hypotheses. ", 100)
	path := jobtest.Write(t, filepath.Join(t.TempDir(), "book.txt"), text[:size])
	return []string{"data.format=text", "--data=" + path}
}

func list(t *testing.T, out string) []checkpoint.Info {
	t.Helper()
	infos, err := checkpoint.List(t.Context(), out)
	if err != nil {
		t.Fatal(err)
	}
	return infos
}

// preempted requires the job to stop with a checkpoint of its last step, and returns that step.
func preempted(t *testing.T, job *jobtest.Job, out string) int64 {
	t.Helper()
	step := job.Exits(75).Last("preempted").Step
	infos := list(t, out)
	if len(infos) == 0 || infos[len(infos)-1].Step != step {
		t.Fatalf("preempted at step %d, but the checkpoints are %+v", step, infos)
	}
	if steps := job.Events("step"); len(steps) > 0 && steps[len(steps)-1].Step != step {
		t.Fatalf("preempted at step %d after training to %d", step, steps[len(steps)-1].Step)
	}
	return step
}

func TestPreemptedThreeTimesOnOtherMeshesEndsWithTheSameBits(t *testing.T) {
	out, data := jobtest.Out(t), opticks(t, 500)
	var step int64
	for i, round := range []struct {
		mesh   []string
		signal syscall.Signal
		target func(*jobtest.Job, []int) int
	}{
		{[]string{"mesh.data=2"}, syscall.SIGTERM, func(job *jobtest.Job, _ []int) int { return job.PID() }},
		{[]string{"mesh.data=1", "mesh.fsdp=3", "mesh.workers=3"}, syscall.SIGUSR1, func(_ *jobtest.Job, pids []int) int { return pids[2] }},
		{[]string{"mesh.data=2", "mesh.fsdp=4", "mesh.workers=2"}, syscall.SIGINT, func(job *jobtest.Job, _ []int) int { return -job.PID() }},
	} {
		job := jobtest.Start(t, jobtest.Tiny(out, slices.Concat(data, round.mesh, []string{"checkpoint.every=7"})...)...)
		start := job.Await("start")
		if start.Step != step {
			t.Fatalf("run %d starts at step %d, want %d", i, start.Step, step)
		}
		job.Await("step", jobtest.From(step+10))
		jobtest.Signal(t, round.target(job, pids(start)), round.signal)
		step = preempted(t, job, out)
	}
	step += 5
	jobtest.Run(t, 0, jobtest.Tiny(out, append(data, "mesh.data=1", "mesh.fsdp=11", fmt.Sprint("train.steps=", step))...)...)
	jobtest.Undisturbed(t, out, step, data...)
}

func pids(start observe.Event) []int {
	var pids []int
	for _, worker := range start.Workers {
		pids = append(pids, worker.PID)
	}
	return pids
}

func TestSignalsAtRandomMomentsGiveOneCheckpoint(t *testing.T) {
	out, random := jobtest.Out(t), rand.New(rand.NewPCG(1, 2))
	var step int64
	for round := range 8 {
		before := len(list(t, out))
		job := jobtest.Start(t, jobtest.Tiny(out, "mesh.fsdp=2", "mesh.workers=4", "checkpoint.keep=0")...)
		targets := append(pids(job.Await("start")), job.PID())
		if wait := random.Int64N(4); wait > 0 {
			job.Await("step", jobtest.From(step+wait))
		}
		jobtest.Signal(t, targets[random.IntN(4)], syscall.SIGTERM)
		if round%2 == 1 { // again, and everywhere, while it saves
			job.Await("notice")
			for _, pid := range targets {
				_ = syscall.Kill(pid, syscall.SIGTERM)
			}
		}
		stopped := preempted(t, job, out)
		if made := len(list(t, out)) - before; made != 1 && (made != 0 || stopped != step) {
			t.Fatalf("round %d made %d checkpoints", round, made)
		}
		step = stopped
	}
	jobtest.Run(t, 0, jobtest.Tiny(out, fmt.Sprint("train.steps=", step+1))...)
	jobtest.Undisturbed(t, out, step+1)
}

func TestNoticeBeforeTheFirstStep(t *testing.T) {
	out, notice := jobtest.Out(t), jobtest.Write(t, filepath.Join(t.TempDir(), "notice"), "")
	var step int64
	for range 2 {
		step = preempted(t, jobtest.Start(t, jobtest.Tiny(out, "--notice=file="+notice)...), out)
	}
	jobtest.Run(t, 0, jobtest.Tiny(out, fmt.Sprint("train.steps=", step+3))...)
	jobtest.Undisturbed(t, out, step+3)
}

func TestNoticeAroundTheLastStep(t *testing.T) {
	for _, after := range []int64{1, 30, 38, 40} {
		out := jobtest.Out(t)
		job := jobtest.Start(t, jobtest.Tiny(out, "train.steps=40")...)
		job.Await("step", jobtest.From(after))
		_ = syscall.Kill(-job.PID(), syscall.SIGUSR1) // it may have ended
		if job.Wait() == 75 {
			if preempted(t, job, out) >= 40 {
				t.Error("a finished job asks to be run again")
			}
		} else if infos := list(t, out); job.Exits(0).Last("done").Step != 40 || len(infos) != 1 || infos[0].Step != 40 {
			t.Errorf("done, with the checkpoints %+v", infos)
		}
	}
}

func TestUnderNohupAJobOutlivesItsTerminal(t *testing.T) {
	out := jobtest.Out(t)
	job := jobtest.StartCommand(t, exec.Command("nohup", append([]string{"waypost"}, jobtest.Tiny(out)...)...))
	job.Await("step")
	jobtest.Signal(t, -job.PID(), syscall.SIGHUP)
	job.Await("step", jobtest.From(job.Last("step").Step+200))
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	if notice := job.Await("notice"); !strings.Contains(notice.Line, "SIGTERM") {
		t.Errorf("the first notice is %s", notice.Line)
	}
	job.Exits(75)
}

func TestLosingTheTerminalOrTheReaderSavesFirst(t *testing.T) {
	// Should the tests run under nohup, the job inherits no ignored signal from a process that handles it.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	out := jobtest.Out(t)
	job := jobtest.Start(t, jobtest.Tiny(out)...)
	job.Await("step")
	jobtest.Signal(t, -job.PID(), syscall.SIGHUP)
	step := preempted(t, job, out)

	args := append([]string{"-o", "pipefail", "-c", `waypost "$@" | head -n 5`, "bash"}, jobtest.Tiny(out)...)
	jobtest.StartCommand(t, exec.Command("bash", args...)).Exits(75)
	if infos := list(t, out); infos[len(infos)-1].Step <= step {
		t.Errorf("no new checkpoint: %+v", infos)
	}
}

func TestJobCommandsSteerAnEmbeddedJob(t *testing.T) {
	out := jobtest.Out(t)
	job := jobtest.Start(t, jobtest.Tiny(out, "--job=steered")...)
	job.Await("step")
	for range 2 {
		jobtest.Run(t, 0, "job", "save", "--job", "steered")
		if saved := job.Await("checkpoint"); saved.Reason != "demand" {
			t.Errorf("saved for the reason %q", saved.Reason)
		}
	}
	if status := jobtest.Run(t, 0, "job", "status", "--job", "steered").Stdout(); !strings.Contains(status, out) {
		t.Errorf("the status does not name the output:\n%s", status)
	}
	jobtest.Run(t, 0, "job", "preempt", "--job", "steered")
	preempted(t, job, out)

	job = jobtest.Start(t, jobtest.Tiny(out, "--job=steered")...)
	job.Await("step")
	jobtest.Run(t, 0, "job", "cancel", "--job", "steered")
	if step := job.Exits(1).Last("cancelled").Step; job.Last("checkpoint").Step != step {
		t.Errorf("cancelled at step %d without saving it", step)
	}
}
