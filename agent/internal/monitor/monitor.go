// Package monitor is the part of an agent that shows what its job is doing: it serves the page and
// the metrics, keeps the history, and replies to questions. Nothing here can fail the job.
package monitor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/internal/dashboard"
	"github.com/waypost/waypost/internal/history"
	"github.com/waypost/waypost/internal/inquiry"
	"github.com/waypost/waypost/internal/profile"
	"github.com/waypost/waypost/internal/trace"
)

// A Subject is what a program can show of its workers, beyond its events.
type Subject interface {
	// Record has them record from their next step on, and returns the highest such step.
	Record(context.Context) (int64, error)
	// Collect ends the recording as ordered, or with the generation.
	Collect(context.Context, trace.Order) ([]trace.Rank, error)
	// Memory describes a device's memory, for JSON.
	Memory(rank int) (any, error)
	// Pace gives each rank's nanoseconds of computing per sample.
	Pace() []int64
}

// Options configure a Monitor.
type Options struct {
	Job, Out, Host string
	Client         *coordinator.Client
	Secret         *coordinator.Secret
	// Emit reports an event. It may call Observe.
	Emit func(event.Event)

	Address  string // of the page; empty for none
	Steering bool   // the link can steer the job

	NoHistory bool // nothing is written to Out

	Profile      string // the path of a trace to take at the start
	ProfileSteps int64
}

// A Monitor watches one host of a job. It is safe for concurrent use.
type Monitor struct {
	Options
	metrics *metrics
	page    *dashboard.Server
	unheard error // why the page is not where it was asked for

	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup

	mu       sync.Mutex
	subject  Subject
	first    bool // this is host 0 of the generation
	started  bool
	output   *inquiry.Output
	journal  *journal     // while this host keeps the history
	saves    []trace.Save // the latest
	profiles sync.WaitGroup
}

// New starts a monitor, and its page.
func New(options Options) *Monitor {
	m := &Monitor{Options: options, output: &inquiry.Output{URL: options.Out}}
	m.ctx, m.stop = context.WithCancel(context.Background())
	if m.Address == "" {
		return m
	}
	m.metrics = newMetrics(m)
	page := dashboard.Options{Address: m.Address, Client: m.Client, Job: m.Job, Secret: m.Secret, Metrics: m.metrics.registry}
	if m.page, m.unheard = dashboard.Serve(page); m.unheard != nil && m.Address != dashboard.AnyPort {
		page.Address = dashboard.AnyPort
		m.page, _ = dashboard.Serve(page) // the first error says enough
	}
	return m
}

// Link returns the page's URL, or nothing.
func (m *Monitor) Link() string {
	if m == nil || m.page == nil {
		return ""
	}
	return m.page.Link(m.Steering)
}

// Watch sets the subject, at the start of a generation.
func (m *Monitor) Watch(subject Subject) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.subject = subject
}

// Enter says which host this is in the generation that is about to begin. The first keeps the history.
func (m *Monitor) Enter(index int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.first = index == 0; m.first && m.journal == nil {
		m.journal = newJournal()
	} else if !m.first && m.journal != nil {
		m.journal.close()
		m.journal = nil
	}
}

// Observe takes in an event. It does no I/O.
func (m *Monitor) Observe(e event.Event) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.metrics.observe(e)
	switch e := e.(type) {
	case event.Start:
		if !m.started && m.unheard != nil {
			m.tasks.Go(func() { m.warnf("the dashboard cannot listen at %s: %v", m.Address, m.unheard) })
		}
		if !m.started && m.first && m.Profile != "" {
			m.profiles.Go(func() { m.takeProfile(e) })
		}
		m.started = true
	case event.Checkpoint:
		m.noteSave(e)
	}
	if m.journal != nil {
		m.note(e)
	}
}

func (m *Monitor) warnf(format string, args ...any) {
	m.Emit(event.Warning{Message: fmt.Sprintf(format, args...)})
}

// Finish completes the profile and the history. It comes before the output's lock is released.
func (m *Monitor) Finish(end event.End, dismissed bool) {
	m.profiles.Wait()
	m.mu.Lock()
	if m.journal != nil {
		if !dismissed {
			m.note(end)
		}
		m.journal.close()
	}
	m.mu.Unlock()
	m.tasks.Wait()
	m.Enter(-1)
}

// Close ends the page, once one that is open has had the chance to see how the job ended.
func (m *Monitor) Close() {
	if m.page != nil {
		m.page.Linger()
		m.page.Close()
	}
	m.stop()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.output.Close()
}

// Respond is a [coordinator.Responder].
func (m *Monitor) Respond(ctx context.Context, topic string, body []byte) ([]byte, error) {
	m.mu.Lock()
	subject, output, started := m.subject, m.output, m.started
	var live *history.Writer
	if m.journal != nil {
		live = m.journal.Writer
	}
	m.mu.Unlock()
	if topic == profile.RecordTopic || topic == profile.CollectTopic {
		switch {
		case subject != nil:
			return m.respondToProfile(ctx, subject, topic, body)
		case started:
			return nil, errors.New("only a job of `waypost train` can be profiled; for a script, use its framework's profiler")
		}
		return nil, errors.New("the job has not begun to train yet")
	}

	var request inquiry.Request
	var reply any
	err := json.Unmarshal(body, &request)
	switch {
	case err != nil:
	case topic == inquiry.History:
		var chart inquiry.Chart
		if chart.View, err = output.History(ctx, live, request.Query); subject != nil {
			chart.Pace = subject.Pace()
		}
		reply = chart
	case topic == inquiry.Memory && subject != nil:
		reply, err = subject.Memory(request.Rank)
	default:
		reply, err = output.Answer(ctx, topic, request)
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(reply)
}
