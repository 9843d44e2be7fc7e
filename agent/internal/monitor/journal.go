package monitor

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/internal/history"
	"github.com/waypost/waypost/internal/inquiry"
	"github.com/waypost/waypost/storage"
)

const (
	// The history is stored this often, and after a checkpoint, but not within leastPause.
	flushEvery = 15 * time.Second
	leastPause = 2 * time.Second
	// flushTime bounds a write, and lastFlushTime all that the job's exit waits for.
	flushTime     = time.Minute
	lastFlushTime = 5 * time.Second
)

// A journal stores the history in the background, once the job is known to hold the output.
type journal struct {
	*history.Writer
	last    history.Point
	holding bool
	soon    chan struct{}
	closing chan struct{}
	close   func()
}

func newJournal() *journal {
	j := &journal{Writer: history.NewWriter(), soon: make(chan struct{}, 1), closing: make(chan struct{})}
	j.close = sync.OnceFunc(func() { close(j.closing) })
	return j
}

// note adds an event to the history. It needs m.mu.
func (m *Monitor) note(e event.Event) {
	j, now := m.journal, history.Now()
	mark := history.Mark{Kind: e.Kind(), Step: j.last.Step, Time: now}
	switch e := e.(type) {
	case event.Step:
		j.last = history.NewPoint(e.Step, now)
		values := &j.last.Values
		values[history.Loss], values[history.GradNorm], values[history.StepSeconds] = float32(e.Loss), float32(e.GradNorm), float32(e.Seconds)
		if e.Tokens > 0 {
			values[history.TokensPerSecond] = float32(float64(e.Tokens) / e.Seconds)
		}
		j.Add(j.last)
		return
	case event.Validation:
		if j.last.Step != e.Step {
			j.last = history.NewPoint(e.Step, now)
		}
		j.last.Values[history.ValidationLoss] = float32(e.Loss)
		j.Add(j.last)
		return
	case event.Start:
		mark.Step, mark.Text, mark.Job, mark.Mesh, mark.Steps = e.Step, e.From, e.Job, e.Mesh, e.Steps
		if m.subject != nil {
			memory, _ := m.subject.Memory(0) // every mesh has that rank
			mark.Memory, _ = json.Marshal(memory)
		}
		if j.rewind(e.Step, e.From != ""); e.From != "" {
			m.hold(m.Out)
		}
	case event.Restored:
		out, _ := storage.Split(e.URL)
		mark.Step, mark.Text = e.Step, e.URL
		if out == m.output.URL {
			j.rewind(e.Step, true)
			m.hold(out)
		}
	case event.Checkpoint:
		out, _ := storage.Split(e.URL)
		mark.Step, mark.Text, mark.Stall = e.Step, e.Reason, e.StallSeconds
		m.hold(out)
		select {
		case j.soon <- struct{}{}:
		default:
		}
	case event.Notice:
		mark.Text = e.Source
	case event.Sync:
		mark.Kind, mark.Step = "stop", e.Step
	case event.Recovering:
		mark.Text = e.Cause
	case event.End:
		mark.Step, mark.Text = max(mark.Step, e.Step), e.Error
	default:
		return
	}
	j.Mark(mark)
}

// rewind goes back to a step. A script's start is not certain of its step: it may restore yet.
func (j *journal) rewind(step int64, certain bool) {
	if j.last.Step != step {
		j.last = history.NewPoint(step, 0)
	}
	if certain {
		j.Rewind(step)
	}
}

// hold is told that the job has the lock of out. A script that was given no output adopts the
// first that it saves to.
func (m *Monitor) hold(out string) {
	if m.output.URL == "" {
		m.output = &inquiry.Output{URL: out}
	}
	if j, output := m.journal, m.output; !m.NoHistory && !j.holding && out == output.URL {
		j.holding = true
		m.tasks.Go(func() { m.keep(j, output) })
	}
}

// keep stores the history until the journal is closed.
func (m *Monitor) keep(j *journal, output *inquiry.Output) {
	ctx, cancel := context.WithCancel(m.ctx)
	defer cancel()
	go func() {
		<-j.closing
		time.AfterFunc(lastFlushTime, cancel)
	}()
	warned := false
	attempt := func(do func(context.Context, storage.Store) error) {
		ctx, cancel := context.WithTimeout(ctx, flushTime)
		defer cancel()
		done := make(chan error, 1)
		go func() { // a call to a dead file server never returns
			store, err := output.Store(ctx)
			if err == nil {
				err = do(ctx, store)
			}
			done <- err
		}()
		if err := await(done, j.closing); err != nil && !warned && !errors.Is(err, history.ErrSuperseded) {
			warned = true
			m.warnf("cannot store the history for TensorBoard and the dashboard: %v; training goes on", err)
		}
	}
	attempt(j.Begin)
	for closed := false; !closed && ctx.Err() == nil; {
		select {
		case <-time.After(leastPause):
		case <-j.closing:
		}
		select {
		case <-time.After(flushEvery - leastPause):
		case <-j.soon:
		case <-j.closing:
			closed = true
		}
		attempt(j.Flush)
	}
}

// await returns a write's result, unless that is still missing a while after the job's end.
func await(done <-chan error, closing <-chan struct{}) error {
	select {
	case err := <-done:
		return err
	case <-closing:
	}
	select {
	case err := <-done:
		return err
	case <-time.After(lastFlushTime + time.Second):
		return errors.New("the output does not answer")
	}
}
