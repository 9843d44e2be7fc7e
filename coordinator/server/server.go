// Package server runs the coordinator: a state machine replicated by Raft on bbolt, behind gRPC.
// Start runs one node of a cluster. Embed runs the same code as a single node that lives and dies
// with the calling process.
package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/state"
	"github.com/waypost/waypost/coordinator/internal/wire"
)

// Server is a running node.
type Server struct {
	address, local string
	log            *slog.Logger
	fsm            *fsm
	raft           *raft.Raft
	port           *port // nil if only the local socket is served
	grpc           *grpc.Server
	health         *health.Server
	reign          atomic.Pointer[reign] // set while this node leads and has applied all earlier terms

	closers []io.Closer // closed in reverse order, after Raft has stopped
	ctx     context.Context
	stop    context.CancelCauseFunc
	tasks   sync.WaitGroup
	closed  sync.Once
}

func newServer(log *slog.Logger) *Server {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	s := &Server{log: log, health: health.NewServer()}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.fsm = &fsm{machine: state.New(), halt: s.stop}
	return s
}

// run starts Raft, and then serves the listeners.
func (s *Server) run(config *raft.Config, store store, snapshots raft.SnapshotStore, transport raft.Transport, listeners ...net.Listener) (err error) {
	leads := make(chan bool, 64)
	config.NotifyCh = leads
	logs, err := raft.NewLogCache(config.MaxAppendEntries, store)
	if err != nil {
		return err
	}
	if s.raft, err = raft.NewRaft(config, s.fsm, logs, store, snapshots, transport); err != nil {
		return fmt.Errorf("start Raft: %w", errors.Join(err, context.Cause(s.ctx)))
	}
	s.tasks.Go(func() { s.followLeadership(leads) })

	s.grpc = grpc.NewServer(
		grpc.Creds(peerCredentials{s.port}),
		grpc.UnaryInterceptor(s.guardCall),
		grpc.StreamInterceptor(s.guardStream),
		grpc.MaxRecvMsgSize(wire.MaxRequest),
		grpc.MaxConcurrentStreams(8192),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute}))
	pb.RegisterHostServiceServer(s.grpc, hostService{s: s})
	pb.RegisterJobServiceServer(s.grpc, jobService{s: s})
	pb.RegisterClusterServiceServer(s.grpc, clusterService{s: s})
	grpc_health_v1.RegisterHealthServer(s.grpc, s.health)
	reflection.Register(s.grpc)
	for _, listener := range listeners {
		s.tasks.Go(func() {
			if err := s.grpc.Serve(listener); err != nil {
				s.stop(fmt.Errorf("serve %s: %w", listener.Addr(), err))
			}
		})
	}
	return nil
}

func raftConfig(id string, timeout time.Duration, log *slog.Logger) *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID = raft.ServerID(id)
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = timeout, timeout, timeout
	config.BatchApplyCh, config.MaxAppendEntries = true, 256
	config.SnapshotInterval, config.SnapshotThreshold, config.TrailingLogs = time.Second, 4096, 2048
	config.LogLevel, config.LogOutput = "WARN", &raftLog{log: log}
	return config
}

// Address is the TCP address at which others reach this node, or empty if it has none.
func (s *Server) Address() string { return s.address }

// LocalAddress is an embedded coordinator's socket, which needs no secret and admits only this user.
func (s *Server) LocalAddress() string { return s.local }

// Context ends when the node is closed or cannot go on, with the reason as its cause.
func (s *Server) Context() context.Context { return s.ctx }

// ErrClosed is the cause of Context after Close.
var ErrClosed = errors.New("the coordinator is closed")

// Close stops the node. Calls in progress get a moment to return what they have.
func (s *Server) Close() (err error) {
	s.closed.Do(func() {
		s.stop(ErrClosed)
		if s.grpc != nil {
			force := time.AfterFunc(100*time.Millisecond, s.grpc.Stop)
			s.grpc.GracefulStop()
			force.Stop()
		}
		if s.port != nil {
			s.port.close() // so that Raft is not left waiting on a silent peer
		}
		if s.raft != nil {
			err = s.raft.Shutdown().Error()
		}
		s.tasks.Wait()
		for i := range s.closers {
			if closeErr := s.closers[len(s.closers)-1-i].Close(); !errors.Is(closeErr, net.ErrClosed) {
				err = errors.Join(err, closeErr)
			}
		}
	})
	return err
}

// raftLog passes on Raft's warnings, at most one in five seconds: it repeats them while a peer is down.
type raftLog struct {
	log  *slog.Logger
	next atomic.Int64
}

func (r *raftLog) Write(line []byte) (int, error) {
	level, message, _ := strings.Cut(string(line), "]")
	serious := strings.HasSuffix(level, "WARN") || strings.HasSuffix(level, "ERROR")
	if now := time.Now(); serious && now.UnixNano() >= r.next.Load() {
		r.next.Store(now.Add(5 * time.Second).UnixNano())
		r.log.Warn(strings.TrimSpace(message))
	}
	return len(line), nil
}
