// Package agent is the process that stands for a job on one host. It finds or embeds the
// coordinator, passes notices on, and runs a [Program] through each generation of the job.
package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"time"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/preemption"
)

// Config says which job this host takes part in, and how.
type Config struct {
	Job string
	Out string // the absolute path or URL of the job's checkpoints

	// Coordinator lists the nodes of a cluster. Without it, a job on several hosts meets at Master.
	Coordinator []string
	Master      string // host:port
	Secret      *coordinator.Secret
	Patience    time.Duration // for a coordinator without a leader

	MinNodes, MaxNodes int
	NodeRank           *int
	Advertise          string // the address at which the other hosts reach this one; found by default
	Unencrypted        bool   // leaves tensors between hosts in the clear

	Sources []preemption.Source // of notices
	Grace   time.Duration       // from a signal to the end of the host

	MaxRestarts  int
	StartTimeout time.Duration
	Heartbeat    time.Duration
	// AnswerTimeout bounds the wait for a host's answer to a sync point. Zero takes the coordinator's default.
	AnswerTimeout time.Duration

	// Dashboard is the address of this host's page and metrics, or empty for none. Steering makes
	// its link one that can save, preempt and pin.
	Dashboard string
	Steering  bool
	// Profile is the path for a trace of the first ProfileSteps steps after a warm-up.
	Profile      string
	ProfileSteps int64

	// NoHistory keeps the dashboard's history out of Out.
	NoHistory bool

	// Events receives one event at a time.
	Events func(event.Event)
}

// A Program is what a job's workers do.
type Program interface {
	// Settings returns what all hosts of the job must agree on.
	Settings() map[string]string
	// Run serves one generation, and returns once its workers are at rest and its saves have ended.
	// An error fails the generation, and a [Fatal] one the job.
	Run(host *Host, generation *coordinator.Generation) error
	// Close ends the workers.
	Close()
}

// Run prepares a program, and takes part in the job until it ends or this host is dismissed from it.
// The error is nil unless the outcome is Failed. A notice cuts a slow prepare short.
func Run(ctx context.Context, config Config, prepare func(context.Context) (Program, error)) (coordinator.Outcome, error) {
	ctx, cancel := context.WithCancel(ctx)
	h := &Host{Config: config, ctx: ctx}
	defer h.calls.Wait()
	defer cancel()

	noticed, joined := h.watch()
	program, err := unlessNoticed(ctx, noticed, prepare)
	if errors.Is(err, errNoticed) {
		return h.end(nil, err)
	} else if err != nil {
		return coordinator.Failed, err
	}
	connection, err := connect(config)
	if err != nil {
		return h.end(nil, err)
	}
	defer connection.close()
	h.startMonitor(connection.client)
	defer h.Monitor.Close()
	session, err := unlessNoticed(ctx, noticed, func(ctx context.Context) (*coordinator.Session, error) { return h.join(ctx, connection, program) })
	if err != nil {
		return h.end(nil, err)
	}
	joined(session)
	defer session.Close()
	status, err := connection.client.Job(ctx, h.Job)
	if err != nil {
		return h.end(nil, err)
	}
	h.run = fmt.Sprintf("job %q, started at %s", h.Job, status.Started.AsTime().Format(time.RFC3339Nano))
	end, err := h.serve(program)
	h.Monitor.Finish(lastEvent(end, err), end != nil && end.Dismissed)
	program.Close()
	return h.end(end, err)
}

func (h *Host) join(ctx context.Context, c *connection, program Program) (*coordinator.Session, error) {
	options := coordinator.JoinOptions{
		Job: h.Job, MinHosts: h.MinNodes, MaxHosts: h.MaxNodes, Output: h.Out,
		Settings: map[string]string{"--no-encrypt": fmt.Sprint(h.Unencrypted)},
		Host:     fmt.Sprintf("%s/%d", hostname(), os.Getpid()), NodeIndex: h.NodeRank, Ranks: runtime.GOMAXPROCS(0), Essential: c.server != nil,
		Incarnation: rand.Text(), AnswerTimeout: h.AnswerTimeout, Responder: h.Monitor.Respond,
		MaxRestarts: h.MaxRestarts, Lease: max(h.Heartbeat, time.Second), StartTimeout: h.StartTimeout, ReplaceTimeout: h.StartTimeout,
	}
	maps.Copy(options.Settings, program.Settings())
	if h.MaxRestarts == 0 {
		options.MaxRestarts = -1
	}
	// The first host, which embeds the coordinator, may be the last to start.
	for deadline := time.Now().Add(h.StartTimeout); ; {
		session, err := c.client.Join(ctx, options)
		if !errors.Is(err, coordinator.ErrUnreachable) || len(h.Coordinator) > 0 || time.Now().After(deadline) {
			return session, err
		}
		h.Warnf("still waiting for the first host at %s", h.Master)
	}
}

// serve runs generations until the job ends. The error is this host's own, if it ended the job.
func (h *Host) serve(program Program) (*coordinator.End, error) {
	var fatal error
	var retry backoff
	var previous *coordinator.Generation
	for {
		generation, err := h.next(previous)
		if end, ok := errors.AsType[*coordinator.End](err); ok {
			return end, fatal
		} else if err != nil {
			return nil, err
		}
		h.Monitor.Enter(generation.Index)
		if previous = generation; generation.Cause != "" {
			h.Emit(event.Recovering{Cause: generation.Cause})
		}
		err = program.Run(h, generation)
		switch {
		case err == nil || errors.Is(err, coordinator.ErrGenerationEnded):
			continue
		case IsFatal(err):
			fatal, err = err, h.Session.Abort(h.ctx, err)
		default:
			err = h.fail(generation, err, &retry)
		}
		if err != nil {
			return nil, errors.Join(fatal, err)
		}
	}
}

func lastEvent(end *coordinator.End, err error) event.End {
	switch {
	case err != nil && end == nil:
		return event.End{Outcome: coordinator.Failed.String(), Error: err.Error()}
	case err != nil:
		return event.End{Outcome: coordinator.Failed.String(), Step: end.Step, Error: err.Error()}
	case end.Outcome == coordinator.Failed:
		return lastEvent(end, end)
	}
	return event.End{Outcome: end.Outcome.String(), Step: end.Step, Cause: end.Cause}
}

// next waits for the generation after previous, which may be nil, and says so if that takes a while.
func (h *Host) next(previous *coordinator.Generation) (*coordinator.Generation, error) {
	over := make(chan struct{})
	defer close(over)
	if h.MaxNodes > 1 {
		h.calls.Go(func() {
			select {
			case <-over:
			case <-time.After(max(h.Heartbeat/2, time.Second)):
				why := ""
				if previous != nil && previous.Context().Err() != nil {
					why = fmt.Sprintf(" (%v)", context.Cause(previous.Context()))
				}
				h.Warnf("waiting up to %v for the other hosts%s; `waypost job status` shows who is there", h.StartTimeout, why)
			}
		})
	}
	return h.Session.Next(h.ctx)
}

// end emits the last event.
func (h *Host) end(end *coordinator.End, err error) (coordinator.Outcome, error) {
	if errors.Is(err, errNoticed) {
		end, err = &coordinator.End{Outcome: coordinator.Preempted, Cause: err.Error()}, nil
	}
	h.Emit(lastEvent(end, err))
	if err == nil && end.Outcome == coordinator.Failed {
		err = end
	}
	if err != nil {
		return coordinator.Failed, err
	}
	return end.Outcome, nil
}
