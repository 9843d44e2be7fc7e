package train_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/internal/jobtest"
)

func TestNothingOutlivesAKilledAgent(t *testing.T) {
	out, temp := jobtest.Out(t), t.TempDir()
	cmd := exec.Command("waypost", jobtest.Tiny(out, "mesh.workers=2", "checkpoint.every=2")...)
	cmd.Env = append(os.Environ(), "TMPDIR="+temp, "XDG_RUNTIME_DIR="+temp, "HOME="+temp)
	job := jobtest.StartCommand(t, cmd)
	workers := pids(job.Await("start"))
	saved := job.Await("checkpoint").Step
	sockets := func() int {
		addresses, err := coordinator.LocalAddresses()
		if err != nil {
			t.Fatal(err)
		}
		return len(addresses)
	}
	if sockets() != 1 {
		t.Fatalf("%d coordinators are listening, want 1", sockets())
	}
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", workers[0]))
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, " rw-s ") && !strings.Contains(line, "(deleted)") {
			t.Errorf("shared memory that has a name: %s", line)
		}
	}

	jobtest.Signal(t, workers[1], syscall.SIGSTOP)
	jobtest.Signal(t, job.PID(), syscall.SIGKILL)
	job.Wait()
	for _, pid := range workers {
		jobtest.Eventually(t, "the workers are gone", func() bool {
			stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
			return err != nil || strings.Contains(string(stat), ") Z ")
		})
	}
	if left, _ := os.ReadDir(temp); len(left) > 0 || sockets() > 0 {
		t.Errorf("left behind: the socket, or %v", left)
	}

	last := list(t, out)[len(list(t, out))-1].Step
	resumed := jobtest.Run(t, 0, jobtest.Tiny(out, fmt.Sprint("train.steps=", last+3))...)
	if start := resumed.Last("start").Step; start < saved {
		t.Errorf("resumed from step %d, after step %d was announced", start, saved)
	}
	jobtest.Undisturbed(t, out, last+3)
}
