// Package wire connects a rank to each rank on other hosts.
//
// A pair has two connections, both opened by the higher rank and authenticated with mutual TLS.
// The data connection is read only during a collective. The control connection is always read and
// always encrypted, and carries short notes such as heartbeats.
package wire

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/internal/pacing"
)

// Config describes one rank's end of the mesh.
type Config struct {
	Rank     int
	Addrs    map[int]string // of every rank on another host
	Terms    Terms
	Listener net.Listener
	Secret   *auth.Secret
	Patience time.Duration // for one handshake

	// These are called from the mesh's goroutines.
	Heard   func(rank int, note []byte)
	Lost    func(rank int, err error) // the rank hung up; its earlier notes have been heard
	Refused func(rank int, err error) // the rank would not have us
}

// Terms are what both ends of a connection must agree on.
type Terms struct {
	Protocol  int
	Session   string
	Placement uint64 // a digest of which ranks share hosts
	Encrypted bool
	Silence   time.Duration
}

// A Mesh is one rank's connections.
type Mesh struct {
	Config
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	links   map[int]*link
}

type link struct {
	claimed [2]atomic.Bool // by purpose
	data    atomic.Pointer[Stream]
	hasData chan struct{}
	control atomic.Pointer[conn]
	backlog atomic.Int32 // of notes being written
	trouble atomic.Pointer[error]
}

// Open starts to connect, and takes over the listener.
func Open(config Config) *Mesh {
	m := &Mesh{Config: config, links: make(map[int]*link, len(config.Addrs))}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	for rank := range m.Addrs {
		m.links[rank] = &link{hasData: make(chan struct{})}
	}
	m.running.Go(m.accept)
	for rank := range m.Addrs {
		if rank < m.Rank {
			m.running.Go(func() { m.dial(rank) })
		}
	}
	return m
}

// Stream returns the data connection to a rank, or nil while the two are not fully connected.
func (m *Mesh) Stream(rank int) *Stream {
	if m.links[rank].control.Load() == nil {
		return nil
	}
	return m.links[rank].data.Load()
}

// Trouble returns the last reason why connecting with a rank failed, if there is one.
func (m *Mesh) Trouble(rank int) error {
	if err := m.links[rank].trouble.Load(); err != nil {
		return *err
	}
	return nil
}

// Tell sends a note, as JSON, to every connected rank, and waits at most the limit for the kernel
// to take it. A rank with a backlog of notes gets no more. The writes have no deadline of their own,
// because one that passed while this process was paused would ruin the TLS connection.
func (m *Mesh) Tell(note any, limit time.Duration) {
	const maxBacklog = 4
	written, writes := make(chan error, len(m.links)), 0
	for _, link := range m.links {
		if control := link.control.Load(); control != nil && link.backlog.Load() < maxBacklog {
			writes++
			link.backlog.Add(1)
			go func() {
				err := control.write(note) // a broken connection is reported by its reader
				link.backlog.Add(-1)
				written <- err
			}()
		}
	}
	for expired := time.After(limit); writes > 0; writes-- {
		select {
		case <-written:
		case <-expired:
			return
		}
	}
}

// Close ends every connection and goroutine. No stream may be in use.
func (m *Mesh) Close() {
	m.cancel()
	m.Listener.Close()
	m.running.Wait()
	for _, link := range m.links {
		if stream := link.data.Swap(nil); stream != nil {
			unix.Close(stream.fd)
		}
	}
}

// adopt puts a connection to use after its handshake. For a control connection it returns only
// when that ends.
func (m *Mesh) adopt(rank int, use purpose, c *conn) error {
	if err := c.SetDeadline(time.Time{}); err != nil {
		return err
	}
	if use == forData {
		stream, err := m.newStream(rank, c)
		if err != nil {
			return err
		}
		m.links[rank].data.Store(stream)
		close(m.links[rank].hasData)
		return nil
	}
	select {
	case <-m.links[rank].hasData:
	case <-m.ctx.Done():
		return nil
	}
	m.links[rank].control.Store(c)
	for {
		note, err := c.line()
		if err != nil {
			return err
		}
		m.Heard(rank, note)
	}
}

func (m *Mesh) newStream(rank int, c *conn) (*Stream, error) {
	var sealed *records
	if m.Terms.Encrypted {
		var err error
		if sealed, err = newRecords(c.ConnectionState(), m.Rank, rank); err != nil {
			return nil, err
		}
	}
	stream, err := detach(c.NetConn())
	if err != nil {
		return nil, err
	}
	stream.records = sealed
	pacing.Stop(stream.fd)
	return stream, nil
}

func (m *Mesh) lost(rank int, err error) {
	if err != nil && m.ctx.Err() == nil {
		m.Lost(rank, err)
	}
}

// nap waits, and reports whether the mesh is still open.
func (m *Mesh) nap(d time.Duration) bool {
	select {
	case <-m.ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
