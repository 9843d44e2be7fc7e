package collectives

import (
	"sync"
	"sync/atomic"
)

// A Pending is a call that has been started. Its zero value is one that has succeeded.
//
// A rank's calls run in the order in which they were made, over all its groups. With several hosts
// a started call runs in the background; on one host it has already run.
type Pending struct {
	comm   *Comm
	ticket uint64
	err    error
}

// Wait returns the call's result. It may be called more than once.
func (p Pending) Wait() error {
	if p.comm == nil {
		return p.err
	}
	c, q := p.comm, &p.comm.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	c.awaitTicket(p.ticket)
	if q.err != nil && p.ticket >= q.failed {
		return q.err
	}
	return nil
}

// A queue holds the calls that run in the background.
type queue struct {
	mu                sync.Mutex
	changed           sync.Cond
	requests          [64]request
	started, finished uint64
	failed            uint64 // the ticket of err
	err               error
	closed            bool
	awaited           atomic.Bool
}

// do runs a call on the caller's goroutine, after those that were started earlier.
func (c *Comm) do(r request) error {
	if q := &c.queue; c.mesh != nil {
		q.mu.Lock()
		c.awaitTicket(q.started)
		q.mu.Unlock()
	}
	return c.run(&r, false)
}

func (c *Comm) start(r request) Pending {
	if c.mesh == nil {
		return Pending{err: c.do(r)}
	}
	q := &c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	room := uint64(len(q.requests))
	c.awaitTicket(max(q.started+1, room) - room)
	if q.closed {
		return Pending{err: ErrClosed}
	}
	q.requests[q.started%room] = r
	q.started++
	q.changed.Broadcast()
	return Pending{comm: c, ticket: q.started}
}

// awaitTicket needs the queue's lock. The deadline is that of the calls themselves.
func (c *Comm) awaitTicket(ticket uint64) {
	q := &c.queue
	if q.finished >= ticket {
		return
	}
	start := now()
	q.awaited.Store(true)
	for q.finished < ticket {
		q.changed.Wait()
	}
	q.awaited.Store(false)
	if !q.closed {
		c.addWaited(now() - start)
	}
}

func (c *Comm) serveQueue() {
	q := &c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.closed || q.finished < q.started {
		if q.finished == q.started {
			q.changed.Wait()
			continue
		}
		r := q.requests[q.finished%uint64(len(q.requests))]
		q.mu.Unlock()
		err := c.run(&r, true)
		q.mu.Lock()
		if q.finished++; err != nil && q.err == nil {
			q.err, q.failed = err, q.finished
		}
		q.changed.Broadcast()
	}
}

// close refuses further calls, and reports whether any are unfinished.
func (q *queue) close() (busy bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.changed.Broadcast()
	return q.finished < q.started
}
