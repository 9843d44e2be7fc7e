package collectives

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/waypost/waypost/internal/park"
)

const (
	spinTime  = 3 * time.Microsecond   // of pure spinning
	yieldTime = 2 * time.Millisecond   // of spinning that offers the core to others; covers ranks' usual drift
	napTime   = 100 * time.Millisecond // between a sleeper's looks at its peers' health
	pollTime  = 10 * time.Millisecond  // of sleep on sockets, where no bell tells of a failure

	// These many yields come before sleep, when ranks outnumber the host's cores or the process's threads.
	coreYields, threadYields = 64, 4
)

var (
	ranksInProcess atomic.Int32
	epoch          = time.Now().Add(-1)
)

func now() time.Duration { return time.Since(epoch) }

// A wait is one stretch of time in which a rank can do nothing.
type wait struct {
	since, looked time.Duration
	yields        int
	shared        bool // other ranks need this thread
}

// spin passes a moment, or returns false if it is time to sleep.
func (c *Comm) spin(w *wait) bool {
	t := now()
	if w.since == 0 {
		w.since, w.looked = t, t
		if c.deadline == 0 {
			c.deadline = t + c.config.Timeout
		}
	}
	if c.inBackground && !c.queue.awaited.Load() {
		return false // the core belongs to the computation that this call overlaps
	}
	if t-w.since < spinTime && !c.crowded {
		return true
	}
	if w.yields++; w.yields == 1 {
		w.shared = int(ranksInProcess.Load()) > runtime.GOMAXPROCS(0)
	}
	if t-w.since > yieldTime || c.crowded && w.yields > coreYields || w.shared && w.yields > threadYields {
		return false
	}
	if w.shared {
		runtime.Gosched()
	}
	park.Yield()
	return true
}

// beforeSleep shows whom the rank waits for, and now and then looks whether that is any use.
func (c *Comm) beforeSleep(w *wait, members []*member, late func(*peer) bool) error {
	for _, m := range members {
		if late(m.peer) {
			c.self.slot.awaiting.Store(int32(m.rank))
			break
		}
	}
	if t := now(); t-w.looked >= napTime || t > c.deadline {
		w.looked = t
		return c.diagnose(members, late)
	}
	return c.failure()
}

func (c *Comm) endWait(w *wait) {
	if w.since == 0 {
		return
	}
	if !c.inBackground {
		c.addWaited(now() - w.since)
	}
	if c.self.slot.awaiting.Load() >= 0 {
		c.self.slot.awaiting.Store(-1)
	}
	*w = wait{}
}

func (c *Comm) addWaited(d time.Duration) { c.self.slot.waited.Store(c.waited.Add(int64(d))) }

func notMet(p *peer) bool { return int32(p.from.Load()-p.meetings) < 0 }

// meet returns once every member on this host has come to it, and may compare their calls.
//
// Each pair of ranks counts its own meetings, so groups need no shared state, and ranks that call
// on different groups still meet and find that out. Whoever comes last wakes all the sleepers.
func (g *Group) meet(compare bool) error {
	c, rest := g.comm, g.local
	for _, m := range rest {
		m.meetings++
		m.to.Store(m.meetings)
	}
	var w wait
	for {
		for ; len(rest) > 0 && !notMet(rest[0].peer); rest = rest[1:] {
			if m := rest[0]; compare && m.slot.call != c.call {
				return c.fail(mismatch(c.self.rank, c.call, m.rank, m.slot.call))
			}
		}
		if len(rest) == 0 {
			break
		}
		if c.spin(&w) {
			continue
		}
		for _, m := range rest[1:] {
			if compare && !notMet(m.peer) && m.slot.call != c.call {
				return c.fail(mismatch(c.self.rank, c.call, m.rank, m.slot.call))
			}
		}
		if err := c.beforeSleep(&w, rest, notMet); err != nil {
			return err
		}
		g.bell.Sleep(napTime, func() bool { return !notMet(rest[0].peer) || c.segment.header.published.Load() != 0 })
	}
	if w.since == 0 {
		g.bell.Ring()
	}
	c.endWait(&w)
	return nil
}

func receiving(p *peer) bool    { return p.stream.Expected() > 0 }
func transferring(p *peer) bool { return p.stream.Expected() > 0 || p.stream.Sending() }

// pump moves bytes to and from other hosts until no member is late.
func (g *Group) pump(late func(*peer) bool) error {
	c := g.comm
	var w wait
	for {
		moved, done, err := g.pumpOnce(late)
		if err != nil {
			return err
		}
		if moved || done {
			c.endWait(&w)
		}
		if done {
			return nil
		}
		if err := c.failure(); err != nil {
			return err
		}
		if moved || c.spin(&w) {
			continue
		}
		if err := c.beforeSleep(&w, g.remote, late); err != nil {
			return err
		}
		c.polls = c.polls[:0]
		for _, m := range g.remote {
			if transferring(m.peer) {
				c.polls = append(c.polls, m.stream.Interest())
			}
		}
		park.Poll(c.polls, pollTime)
	}
}

func (g *Group) pumpOnce(late func(*peer) bool) (moved, done bool, err error) {
	c := g.comm
	done = true
	for _, m := range g.remote {
		movedOne, err := m.stream.Pump()
		if !m.checked && m.stream.Expected() <= m.queued {
			if m.checked = true; m.call != c.call {
				return false, false, c.fail(mismatch(c.self.rank, c.call, m.rank, m.call))
			}
		}
		if err != nil {
			return false, false, c.broken(m.peer, err)
		}
		moved, done = moved || movedOne, done && !late(m.peer)
	}
	return moved, done, nil
}

// broken explains why a data connection ended. A peer that left because of another rank has said
// so on the control connection, which may lag behind.
func (c *Comm) broken(p *peer, err error) error {
	for start := now(); p.lost.Load() == nil && c.failure() == nil && now()-start < 2*time.Second; {
		time.Sleep(time.Millisecond)
	}
	return c.fail(c.exited(p, err))
}
