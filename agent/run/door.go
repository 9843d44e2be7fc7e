package run

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/waypost/waypost/agent/internal/link"
	"github.com/waypost/waypost/agent/run/internal/protocol"
	"github.com/waypost/waypost/internal/shm"
	"github.com/waypost/waypost/internal/usersock"
)

const (
	helloTimeout = time.Minute
	beatPeriod   = 100 * time.Millisecond
	// farewellTime bounds the sending of a client's last messages.
	farewellTime = time.Second
	// maxUnsent is far more than a client that reads its answers can have waiting.
	maxUnsent = 1024
)

// A door admits one client for each of this host's ranks, from this user's processes only.
type door struct {
	address      string
	first, world int
	arrivals     chan *client
	listener     *net.UnixListener

	mu      sync.Mutex
	clients []*client // by local rank
	closed  bool
}

// openDoor listens at address, unless that is empty.
func openDoor(address string, first, world, workers int) (*door, error) {
	d := &door{address: address, first: first, world: world, arrivals: make(chan *client, workers), clients: make([]*client, workers)}
	if address == "" {
		return d, nil
	}
	var err error
	if d.listener, err = net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: address}); err != nil {
		return nil, fmt.Errorf("listen for the workers: %w", err)
	}
	go func() {
		for {
			socket, err := d.listener.AcceptUnix()
			if err != nil {
				return
			}
			if usersock.SameUser(socket) != nil {
				socket.Close()
				continue
			}
			go d.greet(link.New(socket))
		}
	}()
	return d, nil
}

// greet reads a connection's Hello, and admits or refuses it. It returns nil for a refusal.
func (d *door) greet(conn *link.Conn) *client {
	var hello protocol.Request
	_ = conn.Socket().SetDeadline(time.Now().Add(helloTimeout))
	err := protocol.Read(conn, &hello)
	if err == nil {
		var c *client
		if c, err = d.admit(conn, hello); err == nil {
			return c
		}
	}
	_ = protocol.Write(conn, protocol.Reply{Type: protocol.Fatal, Error: protocol.NewError(err)})
	conn.Close()
	return nil
}

func (d *door) admit(conn *link.Conn, hello protocol.Request) (*client, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch local := hello.LocalRank; {
	case hello.Type != protocol.Hello || hello.Version != protocol.Version:
		return nil, fmt.Errorf("%w: the client speaks protocol %d and the waypost binary %d; install both from one release",
			protocol.ErrVersion, hello.Version, protocol.Version)
	case d.closed:
		return nil, errors.New("the workers are being stopped")
	case local < 0 || local >= len(d.clients):
		return nil, fmt.Errorf("LOCAL_RANK is %d, but this host has %d workers", local, len(d.clients))
	case d.clients[local] != nil:
		return nil, fmt.Errorf("two processes claim rank %d; only one process of each worker may make a CheckpointManager", d.first+local)
	}
	memory, err := shm.New("waypost-page", protocol.PageSize)
	if err != nil {
		return nil, err
	}
	_ = conn.Socket().SetDeadline(time.Time{})
	c := &client{
		local: hello.LocalRank, conn: conn, memory: memory, page: protocol.NewPage(memory.Bytes()),
		outbox: make(chan letter, maxUnsent), written: make(chan struct{}),
		requests: make(chan *protocol.Request, 16), answers: make(chan *protocol.Request, 2*(maxReads+spareChunks)), left: make(chan struct{}),
	}
	go c.read()
	go c.write()
	c.send(protocol.Reply{Type: protocol.Done, ID: hello.ID, Rank: d.first + c.local, World: d.world, Workers: len(d.clients)}, memory.File())
	d.clients[c.local] = c
	d.arrivals <- c
	return c, nil
}

// close tells the clients why they are no longer served, and hangs up.
func (d *door) close(why error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return
	}
	d.closed = true
	if d.listener != nil {
		d.listener.Close()
	}
	for _, c := range d.clients {
		if c != nil {
			c.send(protocol.Reply{Type: protocol.Fatal, Error: protocol.NewError(why)}, nil)
			_ = c.conn.Socket().SetWriteDeadline(time.Now().Add(farewellTime))
			<-c.written
			c.conn.Close()
			for range c.requests {
			}
			c.memory.Close()
		}
	}
}

// A client is a worker's connection.
type client struct {
	local  int
	conn   *link.Conn
	memory *shm.Segment
	page   *protocol.Page

	outbox  chan letter
	written chan struct{} // closed once no more is sent

	requests chan *protocol.Request // closed at the end
	answers  chan *protocol.Request // within a restore
	left     chan struct{}          // closed at the end too
	garbled  error                  // set before that, if the client is at fault
}

type letter struct {
	protocol.Reply
	file *os.File
}

// send never waits. It cuts off a client that reads nothing.
func (c *client) send(reply protocol.Reply, file *os.File) {
	c.page.Sent.Add(1)
	select {
	case c.outbox <- letter{reply, file}:
	default:
		c.conn.Close()
	}
}

func (c *client) write() {
	defer close(c.written)
	beat := time.NewTicker(beatPeriod)
	defer beat.Stop()
	for {
		select {
		case <-beat.C:
			c.page.Beat.Add(1)
		case l := <-c.outbox:
			if l.Attached = l.file != nil; l.Attached {
				c.conn.Attach(l.file)
			}
			if protocol.Write(c.conn, l.Reply) != nil || l.Type == protocol.Fatal {
				return
			}
		}
	}
}

func (c *client) read() {
	defer close(c.left)
	defer close(c.requests)
	reader := bufio.NewReader(c.conn)
	for {
		request := &protocol.Request{}
		if err := protocol.Read(reader, request); err != nil {
			if _, broken := errors.AsType[*net.OpError](err); !broken && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
				c.garbled = err
			}
			return
		}
		if request.Type != protocol.Want && request.Type != protocol.Took {
			c.requests <- request
			continue
		}
		select {
		case c.answers <- request:
		default: // no restore is listening
		}
	}
}
