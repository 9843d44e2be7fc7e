// Package serve holds what every [agent.Program] needs within a generation: one goroutine's queue
// of work, ordered calls to the coordinator, timed saves, and the rules for saves under a notice.
package serve

import (
	"context"
	"time"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/coordinator"
)

// A Loop belongs to the goroutine that serves a generation. Others may only Post.
type Loop struct {
	// Work is what has been posted. The owner calls it.
	Work chan func() error
	// TimerFired says that the save asked for by ScheduleSave is due.
	TimerFired bool

	host       *agent.Host
	generation *coordinator.Generation
	over       chan struct{} // closed once work is no longer taken
	lastCall   chan struct{} // closed once the latest call to the coordinator has returned
	timer      *time.Timer
}

// NewLoop returns a loop for one generation.
func NewLoop(host *agent.Host, generation *coordinator.Generation) *Loop {
	return &Loop{Work: make(chan func() error), host: host, generation: generation, over: make(chan struct{})}
}

// Post has the owner call do, unless the loop is closed.
func (l *Loop) Post(do func() error) {
	select {
	case l.Work <- do:
	case <-l.over:
	}
}

// After posts do after a pause.
func (l *Loop) After(pause time.Duration, do func() error) *time.Timer {
	return time.AfterFunc(pause, func() { l.Post(do) })
}

// Call makes a call to the coordinator after all earlier ones, without holding up the workers.
// A call fails only if the generation has ended, or is about to for want of a coordinator.
func (l *Loop) Call(do func(context.Context) error) {
	previous, done := l.lastCall, make(chan struct{})
	l.lastCall = done
	go func() {
		if previous != nil {
			<-previous
		}
		err := do(l.generation.Context())
		close(done)
		if err != nil {
			l.Post(func() error { return err })
		}
	}()
}

// ScheduleSave replaces the timer with one that asks the coordinator for a save after a pause, or
// with none for zero. Only host 0 runs one.
func (l *Loop) ScheduleSave(pause time.Duration) {
	if l.timer != nil {
		l.timer.Stop()
	}
	l.timer, l.TimerFired = nil, false
	if pause == 0 || l.generation.Index != 0 {
		return
	}
	var timer *time.Timer
	timer = l.After(pause, func() error {
		if l.timer == timer {
			l.TimerFired = true
			l.Call(l.host.Session.RequestSave)
		}
		return nil
	})
	l.timer = timer
}

// Close waits for the calls to return, and drops all further work.
func (l *Loop) Close() {
	l.ScheduleSave(0)
	if l.lastCall != nil {
		<-l.lastCall
	}
	close(l.over)
}
