package remote

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/internal/exitcode"
)

const (
	// stopTimeout is how long an agent that was told to stop may take before it is killed.
	stopTimeout = 30 * time.Minute
	maxLine     = 1 << 20
)

// run starts this host's coordinator node and its agent, and returns when neither is needed.
func (h *host) run() error {
	secret, err := auth.Parse(h.Secret)
	if err != nil {
		return err
	}
	if err := h.coordinator.serve(&h.Order, secret); err != nil {
		return fmt.Errorf("start the coordinator: %w", err)
	}
	shutdown, release := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer release()
	pid, exited, err := h.startAgent()
	if err != nil {
		return fmt.Errorf("start the agent: %w", err)
	}
	detached := h.supervise(shutdown, pid, exited)
	if !h.coordinator.hasNode() {
		return nil
	}
	// The job may go on without this host's agent, but not without its coordinator.
	for waiting := !detached; waiting; {
		select {
		case request := <-h.requests:
			if detached = request.Step == Detach; detached {
				h.report(Report{Kind: Ready})
				waiting = false
			}
		case <-h.link.Done():
			waiting = false
		case <-shutdown.Done():
			waiting = false
		}
	}
	if detached {
		awaitEnd(shutdown, &h.Order, secret)
	}
	h.coordinator.drain(h.Timeout)
	return nil
}

// supervise passes requests, the loss of the launcher and this host's shutdown on to the agent,
// until it exits.
func (h *host) supervise(shutdown context.Context, pid int, exited <-chan int) (detached bool) {
	var overdue <-chan time.Time
	stop := func() {
		if overdue == nil {
			overdue = time.After(stopTimeout)
			_ = syscall.Kill(pid, syscall.SIGTERM) // it may have just exited
		}
	}
	kill := func() { _ = syscall.Kill(-pid, syscall.SIGKILL) }
	for lost, signalled := h.link.Done(), shutdown.Done(); ; {
		select {
		case request := <-h.requests:
			switch request.Step {
			case Stop:
				stop()
			case Kill:
				kill()
			case Detach:
				detached, lost = true, nil
				h.report(Report{Kind: Ready})
			}
		case <-lost:
			lost = nil
			stop()
		case <-signalled:
			signalled = nil
			stop()
		case <-overdue:
			kill()
		case code := <-exited:
			if overdue != nil && code == 128+int(syscall.SIGTERM) {
				code = exitcode.Preempted // it had not begun, so it had nothing to save
			}
			h.report(Report{Kind: Exited, Code: code})
			return detached
		}
	}
}

// startAgent starts the agent in a process group of its own. Its exit code follows its last line.
func (h *host) startAgent() (pid int, exited <-chan int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, nil, err
	}
	if err := os.Setenv("PATH", filepath.Dir(self)+string(filepath.ListSeparator)+os.Getenv("PATH")); err != nil {
		return 0, nil, err
	}
	secret, err := nameless(h.Secret)
	if err != nil {
		return 0, nil, err
	}
	defer secret.Close()
	log, err := os.OpenFile(h.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, nil, err
	}
	cmd := exec.Command(h.Command[0], h.Command[1:]...)
	cmd.Dir, cmd.ExtraFiles, cmd.SysProcAttr = h.Dir, []*os.File{secret}, &syscall.SysProcAttr{Setpgid: true}
	var output sync.WaitGroup
	var pipes []*os.File
	for kind, stream := range map[Kind]*io.Writer{Stdout: &cmd.Stdout, Stderr: &cmd.Stderr} {
		r, w, err := os.Pipe()
		if err != nil {
			return 0, nil, err
		}
		defer w.Close()
		*stream, pipes = w, append(pipes, r)
		output.Go(func() { h.forward(r, kind, log) })
	}
	if err := cmd.Start(); err != nil {
		return 0, nil, err
	}
	codes := make(chan int, 1)
	go func() {
		_ = cmd.Wait()                                      // the outcome is in ProcessState
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // whatever the set-up left behind
		for _, pipe := range pipes {
			_ = pipe.SetReadDeadline(time.Now().Add(h.Timeout)) // a daemon may hold the other end
		}
		output.Wait()
		if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
			codes <- 128 + int(status.Signal())
		} else {
			codes <- status.ExitStatus()
		}
	}()
	return cmd.Process.Pid, codes, nil
}

func (h *host) forward(output io.Reader, kind Kind, log io.Writer) {
	for lines := bufio.NewReaderSize(output, maxLine); ; {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		fmt.Fprintf(log, "%s\n", line) // a full disk must not stop the job
		h.report(Report{Kind: kind, Text: string(line)})
	}
}

// nameless returns an open file that holds data and ends with its last user.
func nameless(data []byte) (*os.File, error) {
	file, err := os.CreateTemp("", "waypost-")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(file.Name()); err == nil {
		_, err = file.WriteAt(data, 0)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
