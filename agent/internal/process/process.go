// Package process starts child processes that do not outlive their parent, and says how they ended.
package process

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	keptLines = 10
	maxLine   = 16 << 10
	// drainTime bounds the wait for output that a dead child's own children hold open.
	drainTime = time.Second
)

// A Process is a running or ended child.
type Process struct {
	cmd       *exec.Cmd
	done      chan struct{}
	disbanded atomic.Bool

	mu   sync.Mutex
	tail []string
}

// Start starts cmd, and passes each line of its output to onLine.
func Start(cmd *exec.Cmd, onLine func(string)) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	output, input := io.Pipe()
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = input, input, drainTime
	dieWithParent(cmd)
	started, drained := make(chan error), make(chan struct{})
	go func() {
		defer close(drained)
		p.readLines(output, onLine)
	}()
	go func() {
		// The kernel ties the child's life to the thread that started it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait() // the outcome is in ProcessState
		}
		input.Close()
		<-drained
		close(p.done)
	}()
	return p, <-started
}

func (p *Process) readLines(output io.Reader, onLine func(string)) {
	reader := bufio.NewReaderSize(output, maxLine)
	for {
		raw, _, err := reader.ReadLine()
		if err != nil {
			return
		}
		line := string(raw)
		p.mu.Lock()
		p.tail = append(p.tail[max(0, len(p.tail)-keptLines+1):], line)
		p.mu.Unlock()
		onLine(line)
	}
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the process is reaped and its output read.
func (p *Process) Done() <-chan struct{} { return p.done }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// ExitCode returns the process's exit code, or -1 if a signal ended it. It needs Done to be closed.
func (p *Process) ExitCode() int { return p.cmd.ProcessState.ExitCode() }

// Killer returns the signal that ended the process, or 0. It needs Done to be closed.
func (p *Process) Killer() syscall.Signal {
	if status := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return status.Signal()
	}
	return 0
}

// Outcome says how the process ended, with its last lines of output. It needs Done to be closed.
func (p *Process) Outcome() string {
	outcome := fmt.Sprintf("exited with code %d", p.ExitCode())
	if signal := p.Killer(); signal != 0 {
		outcome = "was killed by " + unix.SignalName(signal)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.tail) > 0 {
		outcome += "; its last output:\n  " + strings.Join(p.tail, "\n  ")
	}
	return outcome
}
