package wire

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

const (
	maxLine      = 16 << 10
	maxStrangers = 256 // unauthenticated connections, beyond those expected, before the oldest is cut
)

type purpose uint8

// The data connection is made first. TLS reads ahead, so data must not follow the
// greetings until both are read; the control connection's own greetings prove that they were.
const (
	forData purpose = iota
	forControl
)

type hello struct {
	Terms
	From, To int
	Purpose  purpose
}

type answer struct{ Refusal string }

// A conn carries lines of JSON over TLS.
type conn struct {
	*tls.Conn
	lines *bufio.Scanner
	stop  func() bool
}

func (m *Mesh) secure(raw net.Conn, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (*conn, error) {
	c := &conn{Conn: side(raw, config), stop: context.AfterFunc(m.ctx, func() { raw.Close() })}
	c.lines = bufio.NewScanner(c.Conn)
	c.lines.Buffer(make([]byte, 512), maxLine)
	if err := cmp.Or(raw.SetDeadline(time.Now().Add(m.Patience)), c.Handshake()); err != nil {
		c.release()
		return nil, err
	}
	return c, nil
}

// release closes the connection, unless it has become a Stream.
func (c *conn) release() {
	c.stop()
	c.NetConn().Close()
}

func (c *conn) line() ([]byte, error) {
	if !c.lines.Scan() {
		return nil, cmp.Or(c.lines.Err(), io.EOF)
	}
	return c.lines.Bytes(), nil
}

func (c *conn) read(value any) error {
	line, err := c.line()
	if err != nil {
		return err
	}
	return json.Unmarshal(line, value)
}

func (c *conn) write(value any) error { return json.NewEncoder(c).Encode(value) }

func (m *Mesh) dial(rank int) {
	if m.greet(rank, forData) {
		m.greet(rank, forControl)
	}
}

func (m *Mesh) greet(rank int, use purpose) bool {
	c := m.reach(rank)
	if c == nil {
		return false
	}
	defer c.release()
	var reply answer
	err := c.write(hello{m.Terms, m.Rank, rank, use})
	if err == nil {
		err = c.read(&reply)
	}
	if reply.Refusal != "" {
		m.Refused(rank, errors.New(reply.Refusal))
		return false
	}
	if err == nil {
		err = m.adopt(rank, use, c)
	}
	m.lost(rank, err)
	return err == nil
}

// reach tries until it has an authenticated connection. It returns nil if the other end fails to
// prove that it has the secret, or the mesh closes.
func (m *Mesh) reach(rank int) *conn {
	dialer := net.Dialer{Timeout: 5 * time.Second}
	for delay := 2 * time.Millisecond; ; delay = min(2*delay, 250*time.Millisecond) {
		raw, err := dialer.DialContext(m.ctx, "tcp", m.Addrs[rank])
		if err == nil {
			var c *conn
			if c, err = m.secure(raw, tls.Client, m.Secret.Client()); err == nil {
				return c
			}
			if _, broken := errors.AsType[net.Error](err); !broken && !errors.Is(err, io.EOF) {
				m.Refused(rank, fmt.Errorf("%s did not prove that it has the same secret: %w", m.Addrs[rank], err))
				return nil
			}
		}
		m.links[rank].trouble.Store(&err)
		if !m.nap(delay) {
			return nil
		}
	}
}

// accept runs until the mesh closes, so that a second claim to a rank gets its refusal.
func (m *Mesh) accept() {
	evict := make([]func(), 2*len(m.links)+maxStrangers)
	for n := 0; ; n = (n + 1) % len(evict) {
		raw, err := m.Listener.Accept()
		if err != nil {
			if errors.Is(err, net.ErrClosed) || !m.nap(50*time.Millisecond) {
				return
			}
			continue
		}
		if evict[n] != nil {
			evict[n]()
		}
		ctx, cancel := context.WithCancel(context.Background())
		evict[n] = cancel
		spare := context.AfterFunc(ctx, func() { raw.Close() })
		m.running.Go(func() {
			if c, err := m.secure(raw, tls.Server, m.Secret.Server()); err == nil {
				defer c.release()
				if spare() {
					m.welcome(c)
				}
			}
		})
	}
}

func (m *Mesh) welcome(c *conn) {
	var h hello
	if c.read(&h) != nil {
		return
	}
	if err := m.admit(h); err != nil {
		if link := m.links[h.From]; link != nil {
			link.trouble.Store(&err)
		}
		_ = c.write(answer{err.Error()})
		return
	}
	err := c.write(answer{})
	if err == nil {
		err = m.adopt(h.From, h.Purpose, c)
	}
	m.lost(h.From, err)
}

func (m *Mesh) admit(h hello) error {
	link := m.links[h.From]
	switch {
	case h.Protocol != m.Terms.Protocol:
		return fmt.Errorf("rank %d speaks protocol %d and rank %d protocol %d: run one version on all hosts", h.From, h.Protocol, m.Rank, m.Terms.Protocol)
	case h.Session != m.Terms.Session:
		return fmt.Errorf("rank %d is of session %q and rank %d of session %q", h.From, h.Session, m.Rank, m.Terms.Session)
	case h.To != m.Rank:
		return fmt.Errorf("the address that rank %d has for rank %d is rank %d's", h.From, h.To, m.Rank)
	case h.Placement != m.Terms.Placement || link == nil || h.From < m.Rank || h.Purpose > forControl:
		return fmt.Errorf("ranks %d and %d were given different lists of peers", h.From, m.Rank)
	case h.Encrypted != m.Terms.Encrypted:
		return fmt.Errorf("only one of ranks %d and %d has encryption turned off", h.From, m.Rank)
	case h.Silence != m.Terms.Silence:
		return fmt.Errorf("rank %d allows %v of silence and rank %d %v", h.From, h.Silence, m.Rank, m.Terms.Silence)
	case link.claimed[h.Purpose].Swap(true):
		return fmt.Errorf("another process has already joined as rank %d", h.From)
	}
	return nil
}
