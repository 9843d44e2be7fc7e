package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/preemption"
)

// joinPatience is how long a host goes on preparing, and then trying to join, after a notice. Until
// it has joined, it has nothing to save.
const joinPatience = 3 * time.Second

var errNoticed = errors.New("before this host had joined the job, so it had nothing to save")

// watch passes the sources' notices to the coordinator, once joined has been called. The first
// one ends noticed.
func (h *Host) watch() (noticed context.Context, joined func(*coordinator.Session)) {
	noticed, raise := context.WithCancelCause(context.Background())
	ready := make(chan struct{})
	notices := preemption.Watch(h.ctx, func(err error) { h.Warnf("%v", err) }, h.Sources...)
	h.calls.Go(func() {
		for h.ctx.Err() == nil {
			select {
			case notice := <-notices:
				raise(fmt.Errorf("%s %w", notice.Source, errNoticed))
				select {
				case <-ready:
					h.notify(notice)
				case <-h.ctx.Done():
				}
			case <-h.ctx.Done():
			}
		}
	})
	return noticed, func(session *coordinator.Session) {
		h.events.Lock()
		h.Session = session
		h.events.Unlock()
		close(ready)
		h.calls.Go(h.announceNotices)
	}
}

// unlessNoticed calls do, and gives it up with errNoticed if it is still at work joinPatience after a notice.
func unlessNoticed[T any](ctx, noticed context.Context, do func(context.Context) (T, error)) (T, error) {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	defer context.AfterFunc(noticed, func() { time.AfterFunc(joinPatience, func() { giveUp(context.Cause(noticed)) }) })()
	result, err := do(ctx)
	if cause := context.Cause(ctx); err != nil && errors.Is(cause, errNoticed) {
		err = cause
	}
	return result, err
}

// Notice tells the coordinator that a worker was signalled. It does not wait.
func (h *Host) Notice(source string) {
	h.calls.Go(func() { h.notify(preemption.Notice{Source: source, Deadline: time.Now().Add(h.Grace)}) })
}

func (h *Host) notify(notice preemption.Notice) {
	// If this fails the coordinator is out of reach, and the session ends with that cause.
	_ = h.Session.Notice(h.ctx, notice)
}

// announceNotices emits an event whenever the job has a new notice to serve, whichever host got it,
// and when the step to stop at is decided.
func (h *Host) announceNotices() {
	var announced uint64 // a round
	for pending := false; ; {
		view, changed := h.Session.View()
		if view.End != nil {
			return
		}
		if view.Notice != nil && !pending {
			h.Emit(event.Notice{Source: view.Notice.Source, Deadline: view.Notice.Deadline})
		}
		pending = view.Notice != nil
		if round := view.Round; round != nil && round.Decided && round.Action != coordinator.Save && round.ID != announced {
			announced = round.ID
			h.Emit(event.Sync{Step: round.Step})
		}
		select {
		case <-changed:
		case <-h.ctx.Done():
			return
		}
	}
}

// Warning returns the least time that a notice leaves this host, and its source.
func (h *Host) Warning() (time.Duration, string) {
	least, name := h.Grace, "a signal"
	for _, source := range h.Sources {
		if source.Warning > 0 && source.Warning < least {
			least, name = source.Warning, source.Name
		}
	}
	return least, name
}
