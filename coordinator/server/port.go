package server

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/waypost/waypost/coordinator/internal/wire"
	"github.com/waypost/waypost/internal/auth"
)

const (
	handshakeTimeout = 10 * time.Second
	peerTimeout      = 3 * time.Second // for one Raft message
)

// port is a node's one TCP port. It authenticates each connection, and hands it to gRPC or to Raft.
type port struct {
	listener   net.Listener
	secret     *auth.Secret
	dial       wire.DialFunc
	grpc, raft *queue
	ctx        context.Context // ends with the port, and takes Raft's connections along
	cancel     context.CancelFunc
}

// openPort listens on address unless it is given a listener.
func (s *Server) openPort(listener net.Listener, address string, secret *auth.Secret, dial wire.DialFunc) (err error) {
	if listener == nil {
		if listener, err = net.Listen("tcp", address); err != nil {
			return err
		}
	}
	p := &port{listener: listener, secret: secret, dial: dial, grpc: newQueue(listener.Addr()), raft: newQueue(listener.Addr())}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	s.port = p
	if secret == nil {
		return auth.ErrNoSecret
	}
	if secret.IsReadOnly() {
		return errors.New("a coordinator needs the full secret, not the read-only credential")
	}
	config := secret.ServerWithReaders()
	config.NextProtos = []string{wire.GRPC, wire.Raft}
	s.tasks.Go(func() {
		for {
			raw, err := listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil { // out of descriptors, say
				s.log.Warn("cannot accept a connection", "error", err)
				time.Sleep(time.Second)
				continue
			}
			go p.route(tls.Server(raw, config))
		}
	})
	return nil
}

func (p *port) route(conn *tls.Conn) {
	ctx, cancel := context.WithTimeout(p.ctx, handshakeTimeout)
	defer cancel()
	switch err := conn.HandshakeContext(ctx); {
	case err == nil && conn.ConnectionState().NegotiatedProtocol != wire.Raft:
		p.grpc.offer(conn)
	case err == nil && p.secret.IsMember(conn.ConnectionState()):
		p.raft.offer(p.own(conn))
	default:
		conn.Close()
	}
}

func (p *port) dialPeer(ctx context.Context, address string) (net.Conn, error) {
	conn, err := wire.DialTLS(ctx, p.dial, address, p.secret, wire.Raft)
	if err != nil {
		return nil, err
	}
	return p.own(conn), nil
}

// own makes conn close with the port.
func (p *port) own(conn net.Conn) net.Conn {
	return ownedConn{conn, context.AfterFunc(p.ctx, func() { conn.Close() })}
}

func (p *port) close() {
	p.cancel()
	p.listener.Close()
	p.grpc.Close()
}

type ownedConn struct {
	net.Conn
	disown func() bool
}

func (c ownedConn) Close() error {
	c.disown()
	return c.Conn.Close()
}

// queue is a listener whose connections were accepted elsewhere.
type queue struct {
	addr   net.Addr
	conns  chan net.Conn
	done   chan struct{}
	closed sync.Once
}

func newQueue(addr net.Addr) *queue {
	return &queue{addr: addr, conns: make(chan net.Conn), done: make(chan struct{})}
}

func (q *queue) offer(conn net.Conn) {
	select {
	case q.conns <- conn:
	case <-q.done:
		conn.Close()
	}
}

func (q *queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.done:
		return nil, net.ErrClosed
	}
}

func (q *queue) Addr() net.Addr { return q.addr }

func (q *queue) Close() error {
	q.closed.Do(func() { close(q.done) })
	return nil
}

// raftStreams is Raft's view of the port.
type raftStreams struct {
	*queue
	port       *port
	advertised string
}

func (r raftStreams) Addr() net.Addr { return advertisedAddr(r.advertised) }

func (r raftStreams) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(r.port.ctx, timeout)
	defer cancel()
	return r.port.dialPeer(ctx, string(address))
}

// advertisedAddr keeps a host name as it is, where net.TCPAddr would resolve it.
type advertisedAddr string

func (advertisedAddr) Network() string  { return "tcp" }
func (a advertisedAddr) String() string { return string(a) }
