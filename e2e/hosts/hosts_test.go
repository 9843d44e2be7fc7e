package hosts_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

// A fleet starts the agents of one job, which embed their coordinator.
type fleet struct {
	t      *testing.T
	out    string
	common []string
}

func newFleet(t *testing.T, common ...string) fleet {
	return fleet{t, jobtest.Out(t), append(common, secretFlag(t), "--master="+jobtest.FreeAddress(t))}
}

func (f fleet) start(rank int, changes ...string) *jobtest.Job {
	return jobtest.Start(f.t, jobtest.Tiny(f.out, slices.Concat(f.common, changes, []string{fmt.Sprint("--node-rank=", rank)})...)...)
}

func TestHostsStopTogetherAndResumeOnOthers(t *testing.T) {
	f := newFleet(t, "checkpoint.every=5")
	last := f.start(1, "--nodes=2", "mesh.fsdp=2") // before there is a coordinator
	first := f.start(0, "--nodes=2", "mesh.fsdp=2")
	first.Await("checkpoint")
	step := stopTogether(t, f.out, first, last)

	var agents []*jobtest.Job
	for rank := range 3 {
		agents = append(agents, f.start(rank, "--nodes=3", "--no-encrypt", "mesh.data=1", "mesh.fsdp=5", fmt.Sprint("train.steps=", step+7)))
	}
	for _, agent := range agents {
		if agent.Exits(0).Last("start").Step != step || agent.Last("done").Step != step+7 {
			t.Error("a host did not train from the checkpoint to the end")
		}
	}
	jobtest.Undisturbed(t, f.out, step+7)
}

func TestHostsFindEachOtherFromTheEnvironment(t *testing.T) {
	for name, environment := range map[string]func(rank int, address string) []string{
		"by arrival": func(_ int, address string) []string { return []string{"MASTER_ADDR=" + address} },
		"slurm": func(rank int, address string) []string {
			var port int
			_, _ = fmt.Sscanf(address, "127.0.0.1:%d", &port)
			return []string{"SLURM_JOB_NODELIST=127.0.0.[1-2]", fmt.Sprint("SLURM_NODEID=", rank), fmt.Sprint("MASTER_PORT=", port-1)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			out, secret, address := jobtest.Out(t), secretFlag(t), jobtest.FreeAddress(t)
			var agents []*jobtest.Job
			for rank := range 2 {
				cmd := exec.Command("waypost", jobtest.Tiny(out, secret, "--nodes=2", "train.steps=3")...)
				cmd.Env = append(os.Environ(), environment(rank, address)...)
				agents = append(agents, jobtest.StartCommand(t, cmd))
			}
			for _, agent := range agents {
				agent.Exits(0).Await("start", hosts(2))
			}
		})
	}
}

func TestHostsJoinAndLeaveAtSyncPoints(t *testing.T) {
	f := newFleet(t, "--nodes=1:3", "mesh.data=1", "mesh.fsdp=2")
	first, second := f.start(0), f.start(1)
	first.Await("start", hosts(2))
	trainOn(first, second)

	third := f.start(2)
	if start := third.Await("start", hosts(3)); start.From != "replica" || start.Mesh != "data=2,fsdp=2" {
		t.Errorf("the new host started with %s", start.Line)
	}
	trainOn(first, second, third)

	jobtest.Signal(t, second.PID(), syscall.SIGTERM)
	left := second.Exits(75).Last("preempted").Step
	if start := first.Await("start", hosts(2), jobtest.From(left)); start.Step != left {
		t.Errorf("a host left at step %d, and the others went on from %d", left, start.Step)
	}
	trainOn(first, third)
	stopTogether(t, f.out, third, first)
}

func TestKilledWorkerOnAnotherHostIsTheCauseEverywhere(t *testing.T) {
	f := newFleet(t, "--nodes=2", "mesh.data=1", "mesh.fsdp=2", "checkpoint.every=3")
	agents := []*jobtest.Job{f.start(0), f.start(1)}
	for round := range 4 {
		trainOn(agents...)
		victim := agents[round%2].Last("start").Workers[0].PID
		jobtest.Signal(t, victim, syscall.SIGKILL)
		for _, agent := range agents {
			if cause := agent.Await("recovering").Cause; !strings.Contains(cause, fmt.Sprint("pid ", victim)) {
				t.Errorf("pid %d was killed, but the cause is %q", victim, cause)
			}
			if from := agent.Await("start").From; from != "memory" {
				t.Errorf("recovered from %s", from)
			}
		}
	}
	stopTogether(t, f.out, agents...)
}

func TestLostHost(t *testing.T) {
	for from, mesh := range map[string][]string{"replica": {"mesh.data=2"}, "step-": {"mesh.data=1", "mesh.fsdp=2"}} {
		t.Run("is replaced from "+from, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, append(mesh, "--nodes=2", "checkpoint.every=20", "timeouts.heartbeat=3s")...)
			first, second := f.start(0), f.start(1)
			saved := second.Await("checkpoint").Step
			trainOn(first, second)
			jobtest.Signal(t, -second.PID(), syscall.SIGKILL)
			second.Wait()
			if from == "replica" {
				first.Await("warning", jobtest.Saying("for the other hosts ("))
			}
			successor := f.start(1)
			start := successor.Await("start")
			if reached := second.Last("step").Step; !strings.Contains(start.From, from) || start.Step < saved || from == "replica" && start.Step < reached-1 {
				t.Errorf("after step %d the successor started with %s", reached, start.Line)
			}
			trainOn(first, successor)
			stopTogether(t, f.out, first, successor)
		})
	}
	t.Run("embeds the coordinator", func(t *testing.T) {
		t.Parallel()
		f := newFleet(t, "--nodes=2", "checkpoint.every=5", "timeouts.heartbeat=3s")
		first, second := f.start(0), f.start(1)
		saved := first.Await("checkpoint").Step
		jobtest.Signal(t, -first.PID(), syscall.SIGKILL)
		second.Exits(1).Says("coordinator")
		first, second = f.start(0), f.start(1)
		first.Await("start", jobtest.From(saved))
		trainOn(first, second)
		stopTogether(t, f.out, first, second)
	})
}

func TestHostsThatDoNotBelongAreRefused(t *testing.T) {
	f := newFleet(t, "--nodes=3")
	first, second := f.start(0), f.start(1)
	jobtest.Eventually(t, "two hosts have joined", func() bool {
		status := jobtest.Start(t, "job", "status", "--job", "run")
		return status.Wait() == 0 && strings.Contains(status.Stdout(), fmt.Sprint("/", first.PID())) && strings.Contains(status.Stdout(), fmt.Sprint("/", second.PID()))
	})
	f.start(1).Exits(1).Says("index 1", fmt.Sprint("/", second.PID()))
	f.start(2, "optimizer.lr=0.5").Exits(1).Says("optimizer.lr")
	stranger := jobtest.Tiny(f.out, append(slices.Clone(f.common), "--node-rank=2", secretFlag(t))...)
	jobtest.Run(t, 1, stranger...).Says("secret")
	third := f.start(2)
	trainOn(first, second, third)
	stopTogether(t, f.out, first, second, third)
}

func TestNoticeWithTooFewHostsSaysThatNothingWasSaved(t *testing.T) {
	f := newFleet(t, "--nodes=2", "--job=alone")
	first := f.start(0)
	jobtest.Eventually(t, "the host has joined", func() bool { return jobtest.Start(t, "job", "status", "--job", "alone").Wait() == 0 })
	jobtest.Signal(t, first.PID(), syscall.SIGTERM)
	if cause := first.Exits(75).Last("preempted").Cause; !strings.Contains(cause, "too few hosts to save") {
		t.Errorf("the cause is %q", cause)
	}
}

func TestStartTimeoutListsWhoIsMissing(t *testing.T) {
	newFleet(t, "--nodes=3", "timeouts.start=1s").start(0).Exits(1).Says("1, 2")
}
