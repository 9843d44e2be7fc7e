// Package observe runs a command that prints a job's events as JSON, and follows them.
package observe

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/waypost/waypost/agent/event"
)

const maxLine = 16 << 20

// An Event holds the fields of any kind of event. A line that is no event has an empty Kind.
type Event struct {
	Kind string    `json:"event"`
	Line string    `json:"-"`
	Seen time.Time `json:"-"`

	Step     int64
	Loss     float64
	GradNorm float64 `json:"grad_norm"`
	Seconds  float64
	Skipped  bool

	DataSeconds float64 `json:"data_seconds"`

	Workers    []event.Worker
	Hosts      int
	Mesh, From string
	Dashboard  string

	URL, Reason  string
	StallSeconds float64 `json:"stall_seconds"`

	Key, Source, Cause, Message, Text, Error string
}

// A Job is a running command and all that it has printed.
type Job struct {
	cmd *exec.Cmd

	mu      sync.Mutex
	events  []Event
	stderr  bytes.Buffer
	changed chan struct{}
	ended   bool
}

// Start starts cmd, taking over its output.
func Start(cmd *exec.Cmd) (*Job, error) {
	j := &Job{cmd: cmd, changed: make(chan struct{})}
	output, input := io.Pipe()
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = input, stderr{j}, 10*time.Second
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // the outcome is in ProcessState
		input.Close()
	}()
	go func() {
		lines := bufio.NewScanner(output)
		lines.Buffer(nil, maxLine)
		for lines.Scan() {
			e := Event{Line: lines.Text(), Seen: time.Now()}
			_ = json.Unmarshal(lines.Bytes(), &e) // leaves Kind empty
			j.update(func() { j.events = append(j.events, e) })
		}
		_, _ = io.Copy(io.Discard, output)
		j.update(func() { j.ended = true })
	}()
	return j, nil
}

func (j *Job) update(change func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change()
	close(j.changed)
	j.changed = make(chan struct{})
}

type stderr struct{ job *Job }

func (w stderr) Write(p []byte) (int, error) {
	w.job.update(func() { w.job.stderr.Write(p) })
	return len(p), nil
}

// Process returns the command's process.
func (j *Job) Process() *os.Process { return j.cmd.Process }

// Events returns the events so far of the given kinds, or of all.
func (j *Job) Events(kinds ...string) []Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(j.events), func(e Event) bool { return kinds != nil && !slices.Contains(kinds, e.Kind) })
}

// Stderr returns the command's standard error so far.
func (j *Job) Stderr() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.stderr.String()
}

// Await returns the first event that matches, from position from on, and the position after it.
// It fails with io.EOF if the command ends first.
func (j *Job) Await(ctx context.Context, from int, match func(Event) bool) (Event, int, error) {
	for {
		j.mu.Lock()
		events, ended, changed := j.events, j.ended, j.changed
		j.mu.Unlock()
		for ; from < len(events); from++ {
			if match(events[from]) {
				return events[from], from + 1, nil
			}
		}
		if ended {
			return Event{}, from, fmt.Errorf("the job ended first, with %v: %w", j.cmd.ProcessState, io.EOF)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return Event{}, from, context.Cause(ctx)
		}
	}
}

// Wait returns the command's exit code, or -1 if a signal killed it.
func (j *Job) Wait(ctx context.Context) (int, error) {
	_, _, err := j.Await(ctx, 0, func(Event) bool { return false })
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.ended {
		return 0, err
	}
	return j.cmd.ProcessState.ExitCode(), nil
}
