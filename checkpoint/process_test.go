package checkpoint_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/waypost/waypost/checkpoint"
)

const childVariable = "CHECKPOINT_TEST_OUT"

// child resumes, and saves every step up to the one in its argument without waiting for any.
func child(out string) int {
	last, _ := strconv.ParseInt(os.Args[1], 10, 64)
	m, err := checkpoint.NewManager(ctx, out, checkpoint.Options{Keep: keepOne.Keep, Logger: silent})
	check(err)
	restored, err := m.Restore(ctx, stateAt(0, 1, 0), checkpoint.RestoreOptions{})
	for step := restored.Step + 1; step <= last && err == nil; step++ {
		if _, err = m.SaveAsync(ctx, step, stateAt(step, 1, 0), checkpoint.SaveOptions{}); err == nil {
			fmt.Println(step - 1) // that one is committed now
		}
	}
	check(errors.Join(err, m.Close()))
	return 0
}

func childCommand(out string, last int) *exec.Cmd {
	cmd := exec.Command(os.Args[0], strconv.Itoa(last))
	cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"="+out), os.Stderr
	return cmd
}

func TestReturningRightAfterAnAsyncSave(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	ok(t, childCommand(out, 1).Run())
	hasSteps(t, out, 1)
	ok(t, verify(out))
}

func TestKilledProcessLosesNoCommit(t *testing.T) {
	t.Parallel()
	disk := newDisk(t)
	for round := range 8 {
		cmd := childCommand(disk.Dir(), 1<<30)
		stdout, err := cmd.StdoutPipe()
		ok(t, err, cmd.Start())
		var committed int64
		for n, lines := 0, bufio.NewScanner(stdout); lines.Scan(); n++ {
			committed, _ = strconv.ParseInt(lines.Text(), 10, 64)
			if n == 1+round%3 {
				ok(t, cmd.Process.Kill())
			}
		}
		fails(t, nil, "killed", cmd.Wait())
		j := startJob(t, disk, 2, keepOne)
		if restored := j.restore(t, checkpoint.RestoreOptions{}); restored.Step < max(committed, 1) || restored.Skipped != nil {
			t.Fatalf("step %d was committed, but the restore gave %+v", committed, restored)
		}
		j.close()
	}
}
