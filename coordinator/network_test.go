package coordinator_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// network carries connections between named parties over loopback, and breaks them on demand.
type network struct {
	mu       sync.Mutex
	ports    map[string]string // where each running node listens
	isolated []string
	loss     float64 // the chance that a read or write breaks its connection
}

var errBroken = errors.New("connection broken by the test")

func (n *network) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

// isolate black-holes all links between the parties and the rest. With none, it heals the network.
func (n *network) isolate(parties ...string) { n.change(func() { n.isolated = parties }) }

func (n *network) state(from, to string) (cut, lost bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Contains(n.isolated, from) != slices.Contains(n.isolated, to), rand.Float64() < n.loss
}

func (n *network) dialer(from string) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, to string) (net.Conn, error) {
		for cut, _ := n.state(from, to); cut; cut, _ = n.state(from, to) {
			if time.Sleep(5 * time.Millisecond); ctx.Err() != nil {
				return nil, ctx.Err()
			}
		}
		var port string
		if n.change(func() { port = n.ports[to] }); port == "" {
			return nil, errors.New("connection refused")
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", port)
		if err != nil {
			return nil, err
		}
		return &link{Conn: conn, network: n, from: from, to: to}, nil
	}
}

type link struct {
	net.Conn
	network  *network
	from, to string
	holed    atomic.Bool // bytes have vanished, so the stream cannot go on
}

// fate says whether some bytes vanish in silence, or break the connection.
func (l *link) fate() (vanish bool, err error) {
	cut, lost := l.network.state(l.from, l.to)
	if cut {
		l.holed.Store(true)
	} else if lost || l.holed.Load() {
		l.Close()
		return false, errBroken
	}
	return cut, nil
}

func (l *link) Write(data []byte) (int, error) {
	if vanish, err := l.fate(); vanish || err != nil {
		return len(data), err
	}
	return l.Conn.Write(data)
}

func (l *link) Read(data []byte) (int, error) {
	for {
		n, err := l.Conn.Read(data)
		if err != nil {
			return n, err
		}
		if vanish, err := l.fate(); err != nil {
			return 0, err
		} else if !vanish {
			return n, nil
		}
	}
}
