// Package rig runs a job's processes for a drill. It follows every worker's steps, holds the workers
// at a chosen one, and decides the fate of the job's storage calls.
package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/waypost/waypost/internal/observe"
	"github.com/waypost/waypost/internal/tap"
)

// Config says how to launch a job.
type Config struct {
	Command []string // waypost and its arguments, --json among them
	Env     []string
	Dir     string // a local folder, for the socket
	// Patience is how long the job may go without a step, a write or an event.
	Patience time.Duration
	// Hold is the first step at which workers are held.
	Hold int64
	// Storage is the first treatment of storage calls.
	Storage *Storage
	// Intercept, if set, answers a worker once it is free to go on.
	Intercept func(tap.Question) tap.Answer
}

// A Launch is one run of a job's agent, from its start to its exit.
type Launch struct {
	config   Config
	job      *observe.Job
	listener net.Listener

	mu      sync.Mutex
	state   State
	hold    int64
	storage *Storage
	changed chan struct{}
	stirred time.Time
}

// Start launches the job in a process group of its own.
func Start(config Config) (*Launch, error) {
	listener, err := net.Listen("unix", filepath.Join(config.Dir, "tap"))
	if err != nil {
		return nil, fmt.Errorf("%w; if the path is too long for a socket, set TMPDIR to a shorter one", err)
	}
	job, err := spawn(config.Command, append([]string{tap.Env + "=" + listener.Addr().String()}, config.Env...))
	if err != nil {
		listener.Close()
		return nil, err
	}
	l := &Launch{
		config: config, job: job, listener: listener,
		hold: config.Hold, storage: config.Storage, changed: make(chan struct{}), stirred: time.Now(),
	}
	go tap.Serve(listener, l.answer)
	go l.follow()
	return l, nil
}

func spawn(command, env []string) (*observe.Job, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), env...), childAttributes()
	return observe.Start(cmd)
}

func (l *Launch) follow() {
	for next := 0; ; {
		e, after, err := l.job.Await(context.Background(), next, func(e observe.Event) bool {
			return e.Kind != "" && e.Kind != "output" && e.Kind != "step"
		})
		if err != nil {
			break
		}
		next = after
		l.update(func() { l.state.Events = append(l.state.Events, e) })
	}
	code, _ := l.job.Wait(context.Background()) // it has ended
	l.update(func() { l.state.Exited, l.state.Code = true, code })
}

// update changes the state, which counts as a sign of life.
func (l *Launch) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.state.LongestSilence, l.stirred = max(l.state.LongestSilence, time.Since(l.stirred)), time.Now()
	close(l.changed)
	l.changed = make(chan struct{})
}

// block returns once free, which runs under the lock, is true, or the agent has exited.
func (l *Launch) block(free func() bool) {
	for {
		l.mu.Lock()
		done, changed := free() || l.state.Exited, l.changed
		l.mu.Unlock()
		if done {
			return
		}
		<-changed
	}
}

func (l *Launch) answer(q tap.Question) tap.Answer {
	if q.Op == tap.Write || q.Op == tap.Request {
		return l.treat(q)
	}
	var life *Life
	l.update(func() { life = l.state.record(q) })
	if q.Op == tap.Step {
		l.block(func() bool { return q.Step < l.hold || life.released })
	}
	if l.config.Intercept == nil {
		return tap.Answer{}
	}
	return l.config.Intercept(q)
}

// Hold lets the workers go on until they have completed a step, and holds them before they save it.
func (l *Launch) Hold(step int64) { l.update(func() { l.hold = step }) }

// Release frees the workers of one life from all holds.
func (l *Launch) Release(life *Life) { l.update(func() { life.released = true }) }

// Look calls read with the state, which must not be used after it returns.
func (l *Launch) Look(read func(*State)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	read(&l.state)
}

// Await returns once met is true. It fails if the agent exits first, or gives no sign of life for
// too long. what completes "waiting for".
func (l *Launch) Await(ctx context.Context, what string, met func(*State) bool) error {
	for began := time.Now(); ; {
		l.mu.Lock()
		done, exited, changed := met(&l.state), l.state.Exited, l.changed
		left := l.config.Patience - min(time.Since(began), time.Since(l.stirred))
		l.mu.Unlock()
		switch {
		case done:
			return nil
		case exited:
			return fmt.Errorf("while the drill was waiting for %s, %w", what, l.Outcome())
		case left <= 0:
			return fmt.Errorf("the job made no progress for %v while the drill was waiting for %s", l.config.Patience.Round(time.Second), what)
		}
		select {
		case <-changed:
		case <-time.After(left):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Wait returns the agent's exit code.
func (l *Launch) Wait(ctx context.Context) (code int, err error) {
	err = l.Await(ctx, "the job to exit", func(s *State) bool {
		code = s.Code
		return s.Exited
	})
	return code, err
}

// A Refusal is the message of an agent that would not take its command line or job.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Outcome says how an agent that has exited ended, with its own last words.
func (l *Launch) Outcome() error {
	code, _ := l.job.Wait(context.Background())
	outcome := fmt.Sprintf("the job exited with code %d", code)
	if failed := l.job.Events("failed"); len(failed) > 0 {
		return fmt.Errorf("%s: %s", outcome, failed[0].Error)
	} else if code == 2 {
		return Refusal(strings.TrimPrefix(lastLines(l.job.Stderr()), "waypost: "))
	} else if code == 1 {
		return fmt.Errorf("%s: %s", outcome, lastLines(l.job.Stderr()))
	}
	return errors.New(outcome)
}

// PID returns the agent's process id, which is also that of its group.
func (l *Launch) PID() int { return l.job.Process().Pid }

// Close kills the agent and its workers, if they still run, and waits for the agent.
func (l *Launch) Close() {
	l.Look(func(s *State) {
		if s.Exited {
			return
		}
		_ = syscall.Kill(-l.PID(), syscall.SIGKILL)
		// A script's workers may have groups of their own. Those of a released life may be long gone.
		if life := s.Life(); life != nil && !life.released {
			for _, pid := range life.PIDs() {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	})
	l.block(func() bool { return false })
	l.listener.Close()
}
