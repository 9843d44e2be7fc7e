package collectives

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
)

// A note passes between hosts on the control connection.
type note struct {
	Status  *RankStatus `json:",omitempty"`
	Failure *Error      `json:",omitempty"`
}

// beatInterval is short enough for the statuses that beats carry to be fresh at a deadline.
func (c *Comm) beatInterval() time.Duration { return min(c.config.Silence, c.config.Timeout) / 8 }

// watch sends this rank's heartbeats and counts those that others miss. It counts in its own
// ticks, so a pause of the whole job makes no rank seem silent.
func (c *Comm) watch() {
	ticker := time.NewTicker(c.beatInterval())
	defer ticker.Stop()
	for {
		select {
		case <-c.closing:
			return
		case <-ticker.C:
		}
		c.self.slot.beats.Add(1)
		if c.failure() == nil && c.mesh != nil {
			c.mesh.Tell(note{Status: new(c.self.slot.status())}, 0)
		}
		for rank := range c.peers {
			p := &c.peers[rank]
			beats := p.notes.Load()
			if p.slot != nil {
				beats = p.slot.beats.Load()
			}
			if beats == p.beats && c.ready.Load() {
				p.missed.Add(1)
			} else {
				p.beats = beats
				p.missed.Store(0)
			}
		}
	}
}

func (c *Comm) heard(rank int, text []byte) {
	var n note
	if json.Unmarshal(text, &n) != nil {
		return
	}
	c.peers[rank].notes.Add(1)
	if n.Status != nil {
		c.peers[rank].status.Store(n.Status)
	}
	if n.Failure != nil {
		_ = c.segment.fail(n.Failure)
	}
}

func (c *Comm) lost(rank int, err error) { c.peers[rank].lost.Store(&err) }

func (c *Comm) refused(rank int, err error) {
	_ = c.segment.fail(newError(Refused, c.self.rank, []int{c.self.rank}, "rank %d could not connect to rank %d: %v", c.self.rank, rank, err))
}

// statusOf returns what a peer is doing or, on another host, was doing at its last heartbeat.
func statusOf(p *peer) RankStatus {
	if p.slot != nil {
		return p.slot.status()
	}
	if status := p.status.Load(); status != nil {
		return *status
	}
	return RankStatus{Rank: p.rank, Awaiting: -1}
}

func (s RankStatus) where() string {
	if s.Collective == "" {
		return fmt.Sprintf("in no collective, having finished %d", s.Calls)
	}
	return fmt.Sprintf("in %s, having finished %d", s.Collective, s.Calls)
}

// gone reports whether a peer on this host has closed its communicator or died.
func (c *Comm) gone(p *peer) bool {
	if p.slot.state.Load() == left {
		return true
	}
	if p.slot.process.Load() == thisProcess {
		return false
	}
	held, err := c.segment.memory.HeldElsewhere(p.index)
	return err == nil && !held
}

func (c *Comm) silent(p *peer) bool {
	return time.Duration(p.missed.Load())*c.beatInterval() >= c.config.Silence
}

func (c *Comm) exited(p *peer, err error) *Error {
	if err == nil || errors.Is(err, io.EOF) {
		return newError(Exited, c.self.rank, []int{p.rank}, "rank %d exited or closed its communicator", p.rank)
	}
	return newError(Exited, c.self.rank, []int{p.rank}, "rank %d exited, or the connection to it broke: %v", p.rank, err)
}

// maxProbes bounds the system calls of one look at the late ranks of a host. The others get their
// turn as these arrive.
const maxProbes = 4

// diagnose returns an error if there is no use in waiting longer for the members that are late.
func (c *Comm) diagnose(members []*member, late func(*peer) bool) error {
	if err := c.failure(); err != nil {
		return err
	}
	var silent, overdue []int
	probes, expired := maxProbes, now() > c.deadline
	for _, m := range members {
		if !late(m.peer) {
			continue
		}
		probes--
		switch p := m.peer; {
		case p.slot != nil && (probes >= 0 || expired || c.silent(p)) && c.gone(p) && late(p):
			return c.fail(c.exited(p, nil))
		case c.silent(p):
			silent = append(silent, p.rank)
		case expired:
			overdue = append(overdue, c.holdingUp(p).rank)
		}
	}
	if len(silent) > 0 {
		return c.fail(newError(Silent, c.self.rank, silent, "no heartbeat from %s for %v while rank %d waited in %v: stopped or cut off; rank %d was last seen %s",
			listRanks(silent), c.config.Silence, c.self.rank, c.call, silent[0], statusOf(&c.peers[silent[0]]).where()))
	}
	if len(overdue) > 0 {
		slices.Sort(overdue)
		overdue = slices.Compact(overdue)
		return c.fail(newError(Timeout, c.self.rank, overdue, "rank %d waited %v in %v for %s; rank %d is %s",
			c.self.rank, c.config.Timeout, c.call, listRanks(overdue), overdue[0], statusOf(&c.peers[overdue[0]]).where()))
	}
	return nil
}

// holdingUp follows who waits for whom, from a late peer to the rank that waits for nobody. In a
// cycle it returns the peer itself.
func (c *Comm) holdingUp(late *peer) *peer {
	p := late
	for range c.peers {
		next := statusOf(p).Awaiting
		if next < 0 || next >= len(c.peers) {
			return p
		}
		if p = &c.peers[next]; p == c.self {
			break
		}
	}
	return late
}
