package coordinator_test

import (
	"context"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/coordinator/server"
)

const (
	suspendEnv = "WAYPOST_TEST_SUSPENDED_JOB"
	shortWait  = 3 * time.Second // its lease and its patience
)

// suspendedJob embeds a coordinator, joins, and commits in the same generation once its input closes.
func suspendedJob() {
	ctx, s := context.Background(), must(server.Embed(server.EmbedOptions{}))
	client := must(coordinator.New(coordinator.Options{Addresses: []string{s.LocalAddress()}, Patience: shortWait}))
	h := &host{Session: must(client.Join(ctx, coordinator.JoinOptions{Job: "job", Host: "h", Output: "/out", Lease: shortWait}))}
	h.g = must(h.Next(ctx))
	must(os.Stdout.WriteString("."))
	must(io.Copy(io.Discard, os.Stdin))
	for len(must(client.Job(ctx, "job")).Hosts[0].GetProgress().GetWorkers()) == 0 { // until a new heartbeat
		h.SetProgress(coordinator.Progress{Workers: []coordinator.Worker{{Rank: 1}}})
		time.Sleep(10 * time.Millisecond)
		check(context.Cause(h.g.Context()))
	}
	h.commit(ctx, 1, nil)
}

func TestSuspendedJob(t *testing.T) {
	t.Parallel()
	job := exec.CommandContext(t.Context(), must(os.Executable()))
	job.Env, job.Stderr = append(os.Environ(), suspendEnv+"=1"), os.Stderr
	input, output := must(job.StdinPipe()), must(job.StdoutPipe())
	check(job.Start())
	must(output.Read(make([]byte, 1)))
	check(job.Process.Signal(syscall.SIGSTOP))
	time.Sleep(shortWait + 1500*time.Millisecond)
	check(job.Process.Signal(syscall.SIGCONT))
	check(input.Close())
	if err := job.Wait(); err != nil {
		t.Error(err)
	}
}
