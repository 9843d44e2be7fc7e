// Package jobtest runs the waypost command as real processes, for the end-to-end tests.
package jobtest

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/waypost/waypost/cmd/cli"
	"github.com/waypost/waypost/internal/observe"
)

// Patience bounds every wait. Only a hang should reach it.
const Patience = 2 * time.Minute

// Main is a TestMain that puts the test binary on the PATH as waypost, so that the race detector
// covers agents and workers too.
func Main(m testscript.TestingM) { MainOf(m, func() { os.Exit(cli.Main(os.Args[1:])) }) }

// MainOf is Main for another program's main function.
func MainOf(m testscript.TestingM, main func()) {
	for name, value := range map[string]string{
		"WAYPOST_SCOPE":         rand.Text()[:8], // `waypost job` sees these tests' jobs only
		"STORAGE_EMULATOR_HOST": "127.0.0.1:1",   // until a test starts one
		"GORACE":                "atexit_sleep_ms=0 halt_on_error=1",
	} {
		if _, set := os.LookupEnv(name); !set {
			os.Setenv(name, value)
		}
	}
	testscript.Main(m, map[string]func(){"waypost": main})
}

// A Job is a command under test. Its process group is killed when the test ends.
type Job struct {
	*observe.Job
	t    testing.TB
	next int // the position after the last event awaited
}

// Start starts waypost.
func Start(t testing.TB, args ...string) *Job {
	t.Helper()
	return StartCommand(t, exec.Command("waypost", args...))
}

// StartCommand starts any command, in a process group of its own.
func StartCommand(t testing.TB, cmd *exec.Cmd) *Job {
	t.Helper()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	observed, err := observe.Start(cmd)
	if err != nil {
		t.Fatal(err)
	}
	j := &Job{Job: observed, t: t}
	t.Cleanup(func() {
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		if _, err := j.Job.Wait(ended); err != nil {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
			j.Wait()
		}
		if strings.Contains(j.Stdout()+j.Stderr(), "DATA RACE") {
			t.Error("the race detector reported a race")
		}
		if t.Failed() {
			t.Logf("%v printed:\n%s%s", cmd.Args, j.digest(), j.Stderr())
		}
	})
	return j
}

// Run runs waypost to its end, which must be the given exit code.
func Run(t testing.TB, code int, args ...string) *Job {
	t.Helper()
	return Start(t, args...).Exits(code)
}

// Await returns the next event of a kind that meets all conditions.
func (j *Job) Await(kind string, conditions ...func(observe.Event) bool) observe.Event {
	j.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	e, next, err := j.Job.Await(ctx, j.next, func(e observe.Event) bool {
		return e.Kind == kind && !slices.ContainsFunc(conditions, func(met func(observe.Event) bool) bool { return !met(e) })
	})
	if err != nil {
		j.t.Fatalf("wait for a %q event: %v", kind, err)
	}
	j.next = next
	return e
}

// From is the condition that an event is of the given step or a later one.
func From(step int64) func(observe.Event) bool {
	return func(e observe.Event) bool { return e.Step >= step }
}

// Saying is the condition that an event's line holds a text.
func Saying(text string) func(observe.Event) bool {
	return func(e observe.Event) bool { return strings.Contains(e.Line, text) }
}

// Wait returns the exit code.
func (j *Job) Wait() int {
	j.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	code, err := j.Job.Wait(ctx)
	if err != nil {
		j.t.Fatalf("wait for the command to exit: %v", err)
	}
	return code
}

// Exits waits for the end, which must be the given exit code.
func (j *Job) Exits(code int) *Job {
	j.t.Helper()
	if got := j.Wait(); got != code {
		j.t.Fatalf("exit code %d, want %d", got, code)
	}
	return j
}

// Says requires the standard error to hold each text.
func (j *Job) Says(texts ...string) *Job {
	j.t.Helper()
	for _, text := range texts {
		if !strings.Contains(j.Stderr(), text) {
			j.t.Errorf("the standard error lacks %q", text)
		}
	}
	return j
}

// Last returns the last event of a kind, which must exist.
func (j *Job) Last(kind string) observe.Event {
	j.t.Helper()
	events := j.Events(kind)
	if len(events) == 0 {
		j.t.Fatalf("no %q event", kind)
	}
	return events[len(events)-1]
}

// PID returns the command's process id.
func (j *Job) PID() int { return j.Process().Pid }

// Signal sends a signal to a process, or for a negative pid to a group.
func Signal(t testing.TB, pid int, signal syscall.Signal) {
	t.Helper()
	if err := syscall.Kill(pid, signal); err != nil {
		t.Fatalf("send %v to %d: %v", signal, pid, err)
	}
}

// Stdout returns the standard output so far.
func (j *Job) Stdout() string {
	var text strings.Builder
	for _, e := range j.Events() {
		text.WriteString(e.Line + "\n")
	}
	return text.String()
}

// digest returns the standard output without the middle of each run of steps.
func (j *Job) digest() string {
	var text strings.Builder
	events := j.Events()
	for i, e := range events {
		if e.Kind != "step" || i == 0 || i == len(events)-1 || events[i-1].Kind != "step" || events[i+1].Kind != "step" {
			text.WriteString(e.Line + "\n")
		}
	}
	return text.String()
}

// Eventually polls a condition that no event announces.
func Eventually(t testing.TB, what string, met func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !met(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
