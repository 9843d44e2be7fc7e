package collectives

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/waypost/waypost/collectives/internal/wire"
	"github.com/waypost/waypost/internal/auth"
)

// The defaults of Config.
const (
	DefaultTimeout     = 10 * time.Minute
	DefaultJoinTimeout = 2 * time.Minute
	DefaultSilence     = 20 * time.Second
)

const maxSession = 256

// A Peer says where a rank is.
type Peer struct {
	Host string // any label; ranks with the same one share a Segment
	Addr string // host:port of the rank's listener; unused if all ranks share a host
}

// Config describes one rank of a communicator. All ranks need the same Peers, Session, Secret,
// Unencrypted and Silence.
type Config struct {
	Rank    int
	Peers   []Peer   // by rank
	Session string   // tells this communicator from earlier ones, whose ranks are refused
	Segment *Segment // of this rank's host

	// These matter only with several hosts.
	Listener    net.Listener // at this rank's Addr; Join takes it over, and closes it on failure too
	Secret      []byte       // at least 16 random bytes, or the content of a secret file
	Unencrypted bool         // send arrays in the clear; connections are still authenticated

	Timeout     time.Duration // for one call, so it must exceed the longest time that ranks drift apart
	JoinTimeout time.Duration // for all ranks to join
	Silence     time.Duration // without a heartbeat, before an awaited rank counts as stopped or cut off
}

// Join connects one rank, and returns once all the others have come. The context bounds only that.
func Join(ctx context.Context, config Config) (*Comm, error) {
	c, err := newComm(config)
	if err != nil {
		if config.Listener != nil {
			config.Listener.Close()
		}
		return nil, fmt.Errorf("join as rank %d: %w", config.Rank, err)
	}
	if err := c.awaitPeers(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("join as rank %d: %w", config.Rank, err), c.Close())
	}
	all := make([]int, len(config.Peers))
	for rank := range all {
		all[rank] = rank
	}
	c.world = c.newGroup(all)
	c.ready.Store(true)
	return c, nil
}

func newComm(config Config) (*Comm, error) {
	config.Timeout = cmp.Or(config.Timeout, DefaultTimeout)
	config.JoinTimeout = cmp.Or(config.JoinTimeout, DefaultJoinTimeout)
	config.Silence = cmp.Or(config.Silence, DefaultSilence)
	if err := config.check(); err != nil {
		return nil, err
	}
	c := &Comm{config: config, segment: config.Segment, peers: make([]peer, len(config.Peers)), closing: make(chan struct{})}
	c.queue.changed.L = &c.queue.mu
	placement, addrs := c.place()
	var secret *auth.Secret
	if len(addrs) > 0 {
		var err error
		if secret, err = config.checkNetwork(); err != nil {
			return nil, err
		}
	}
	if !c.segment.retain() {
		return nil, ErrClosed
	}
	if err := c.claim(len(c.peers)-len(addrs), placement.withText(config.Session)); err != nil {
		return nil, errors.Join(err, c.segment.release())
	}
	ranksInProcess.Add(1)
	if len(addrs) > 0 {
		c.mesh = wire.Open(wire.Config{
			Rank: config.Rank, Addrs: addrs, Listener: config.Listener, Secret: secret,
			Patience: 2 * config.JoinTimeout, // so that it is Join that gives up, and lists who is missing
			Terms:    wire.Terms{Protocol: protocol, Session: config.Session, Placement: uint64(placement), Encrypted: !config.Unencrypted, Silence: config.Silence},
			Heard:    c.heard, Lost: c.lost, Refused: c.refused,
		})
		c.running.Go(c.serveQueue)
	} else if config.Listener != nil {
		config.Listener.Close()
	}
	c.running.Go(c.watch)
	return c, nil
}

func (config *Config) check() error {
	switch {
	case len(config.Peers) < 1 || len(config.Peers) > maxRanks:
		return fmt.Errorf("Config.Peers lists %d ranks, and needs 1 to %d", len(config.Peers), maxRanks)
	case config.Rank < 0 || config.Rank >= len(config.Peers):
		return fmt.Errorf("Config.Peers lists only ranks 0 to %d", len(config.Peers)-1)
	case config.Segment == nil:
		return errors.New("Config.Segment is missing: make one with NewSegment")
	case len(config.Session) > maxSession:
		return fmt.Errorf("Config.Session has over %d bytes", maxSession)
	case min(config.Timeout, config.JoinTimeout, config.Silence) < time.Millisecond:
		return errors.New("Config.Timeout, JoinTimeout and Silence must each be zero, for the default, or at least 1ms")
	}
	return nil
}

func (config *Config) checkNetwork() (*auth.Secret, error) {
	if config.Listener == nil {
		return nil, errors.New("with several hosts, each rank needs Config.Listener")
	}
	for rank, peer := range config.Peers {
		if _, _, err := net.SplitHostPort(peer.Addr); err != nil {
			return nil, fmt.Errorf("the address of rank %d: %w", rank, err)
		}
	}
	secret, err := auth.Parse(config.Secret)
	if err != nil {
		return nil, fmt.Errorf("Config.Secret: %w", err)
	}
	if secret.IsReadOnly() {
		return nil, errors.New("Config.Secret is a read-only credential: use the secret itself")
	}
	return secret, nil
}

// place numbers the hosts and each host's ranks. It returns a digest of that, and the addresses
// of the ranks on other hosts.
func (c *Comm) place() (placement digest, addrs map[int]string) {
	first, count := map[string]int{}, map[string]int{}
	addrs = map[int]string{}
	for rank, at := range c.config.Peers {
		if count[at.Host] == 0 {
			first[at.Host] = rank
		}
		p := &c.peers[rank]
		p.rank, p.host, p.index = rank, first[at.Host], count[at.Host]
		count[at.Host]++
		placement = placement.with(p.host)
		if at.Host != c.config.Peers[c.config.Rank].Host {
			addrs[rank] = at.Addr
		}
	}
	c.self = &c.peers[c.config.Rank]
	return placement, addrs
}

// claim takes this rank's slot. A refusal leaves the segment's rightful ranks undisturbed.
func (c *Comm) claim(locals int, session digest) error {
	s, self := c.segment, c.self
	if locals != s.header.ranks {
		return fmt.Errorf("the segment is for %d ranks, but Config.Peers puts %d on this host", s.header.ranks, locals)
	}
	session = session.with(self.host).with(int(c.config.Silence)) | 1
	if !s.header.session.CompareAndSwap(0, uint64(session)) && s.header.session.Load() != uint64(session) {
		return newError(Refused, self.rank, []int{self.rank}, "the segment belongs to a session other than %q, or to ranks with another host, Peers or Silence", c.config.Session)
	}
	if !s.slot(self.index).process.CompareAndSwap(0, thisProcess) {
		return newError(Refused, self.rank, []int{self.rank}, "another process or goroutine has already joined as rank %d", self.rank)
	}
	if err := s.memory.Hold(self.index); err != nil {
		return fmt.Errorf("lock the segment: %w", err)
	}
	for rank := range c.peers {
		if p := &c.peers[rank]; p.host == self.host {
			p.slot, p.to, p.from = s.slot(p.index), s.signal(self.index, p.index), s.signal(p.index, self.index)
		}
	}
	c.arena = Span{s.layout.arenas + self.index*s.header.arena, s.layout.arenas + (self.index+1)*s.header.arena}
	c.memory, c.free, c.crowded = s.memory.Bytes(), c.arena.Start, locals > s.header.cores
	self.slot.rank.Store(int32(self.rank))
	self.slot.awaiting.Store(-1)
	self.slot.state.Store(joined)
	return nil
}

func (c *Comm) awaitPeers(ctx context.Context) error {
	for start := time.Now(); ; time.Sleep(min(100*time.Microsecond+time.Since(start)/16, 20*time.Millisecond)) {
		var missing []int
		var trouble error
		for rank := range c.peers {
			p := &c.peers[rank]
			if p.slot != nil {
				if p.slot.state.Load() == absent {
					missing = append(missing, rank)
				}
			} else if lost := p.lost.Load(); c.mesh.Stream(rank) == nil && lost != nil {
				return c.fail(c.exited(p, *lost))
			} else if p.stream = c.mesh.Stream(rank); p.stream == nil {
				missing, trouble = append(missing, rank), cmp.Or(trouble, c.mesh.Trouble(rank))
			}
		}
		if len(missing) == 0 {
			return nil
		}
		if err := c.failure(); err != nil {
			return err
		}
		if ctx.Err() == nil && time.Since(start) < c.config.JoinTimeout {
			continue
		}
		kind, blamed, note := Timeout, missing, ""
		if errors.Is(ctx.Err(), context.Canceled) {
			kind, blamed = Aborted, []int{c.self.rank}
		}
		if trouble = cmp.Or(context.Cause(ctx), trouble); trouble != nil {
			note = fmt.Sprintf(" (%v)", trouble)
		}
		return c.fail(newError(kind, c.self.rank, blamed, "%s had not joined after %v%s",
			listRanks(missing), time.Since(start).Round(time.Millisecond), note).causedBy(context.Cause(ctx)))
	}
}
