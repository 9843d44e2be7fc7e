package coordinator

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/wire"
	"github.com/waypost/waypost/internal/auth"
)

const (
	// A node whose answer is this late may have vanished, so the others are asked who leads.
	suspectAfter = 300 * time.Millisecond
	// A connection that has not answered for this long is replaced.
	firstTimeout = 4 * time.Second
	firstPause   = 5 * time.Millisecond
	longestPause = 100 * time.Millisecond
)

// held are the methods whose answer the server may hold back.
var held = map[string]time.Duration{
	pb.HostService_Join_FullMethodName:           wire.Hold,
	pb.HostService_Heartbeat_FullMethodName:      wire.Hold,
	pb.HostService_Collect_FullMethodName:        wire.Hold,
	pb.JobService_Ask_FullMethodName:             wire.Hold,
	pb.JobService_GetLogs_FullMethodName:         wire.Hold,
	pb.JobService_ListCheckpoints_FullMethodName: wire.Hold,
}

var errClosed = errors.New("the coordinator's client is closed")

// leaderConn sends each call to whichever node leads, again and again until one answers.
type leaderConn struct {
	options  Options
	answered atomic.Bool // some leader has, so the secret is right

	mu        sync.Mutex
	addresses []string // those given and those learnt
	current   string
	tenure    context.Context // ends when another node turns out to lead in place of current
	depose    context.CancelFunc
	conns     map[string]*grpc.ClientConn // nil once closed
}

// Invoke implements grpc.ClientConnInterface.
func (l *leaderConn) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	left, timeout := l.options.Patience, firstTimeout
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		address, tenure := l.guess()
		conn, err := l.conn(address)
		if err != nil {
			return err
		}
		start, limit := time.Now(), min(timeout, max(left, 2*wire.Hold))
		hint, err := l.attempt(ctx, tenure, limit, address, conn, method, request, response)
		if err == nil {
			l.answered.Store(true)
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("wait for the coordinator at %s: %w", address, context.Cause(ctx))
		}
		failure := status.Convert(err)
		switch failure.Code() {
		case codes.DeadlineExceeded:
			timeout = min(2*timeout, time.Minute)
			l.drop(address, conn)
		case codes.Unavailable, codes.Canceled:
			// gRPC passes on only the text of a dialling error.
			if !l.answered.Load() && strings.Contains(failure.Message(), auth.ErrOtherSecret.Error()) {
				return fmt.Errorf("coordinator at %s: %w", address, auth.ErrOtherSecret)
			}
			if wire.IsLocal(address) {
				if err := wire.CheckLocal(address); err != nil { // such a socket never comes back
					return fmt.Errorf("%w: its job has exited, or is not this user's (%w)", ErrUnreachable, err)
				}
			}
		default:
			return replyError{failure}
		}
		rest := firstPause
		if hint == "" {
			rest = pause/2 + rand.N(pause/2)
		}
		if took := time.Since(start); took < limit+time.Second { // or else this process was suspended
			left -= took + rest
		}
		if left <= 0 {
			return fmt.Errorf("%w at %s for %v (last, from %s: %s)", ErrUnreachable,
				strings.Join(l.options.Addresses, ","), l.options.Patience, address, failure.Message())
		}
		l.moveOn(address, hint)
		wire.Sleep(ctx, rest)
	}
}

// attempt makes one call, and gives up on it early if another node turns out to lead.
func (l *leaderConn) attempt(ctx, tenure context.Context, limit time.Duration, address string, conn *grpc.ClientConn, method string, request, response any) (hint string, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	defer context.AfterFunc(tenure, cancel)()
	suspicion := time.AfterFunc(held[method]+suspectAfter, func() {
		for _, other := range l.others(address) {
			go func() {
				if l.comesToLead(ctx, other) {
					l.replace(address, other)
					cancel()
				}
			}()
		}
	})
	defer suspicion.Stop()
	var trailer metadata.MD
	err = conn.Invoke(ctx, method, request, response, grpc.Trailer(&trailer))
	return strings.Join(trailer.Get(wire.LeaderTrailer), ""), err
}

func (l *leaderConn) comesToLead(ctx context.Context, address string) bool {
	for ; ctx.Err() == nil; wire.Sleep(ctx, longestPause) {
		conn, err := l.conn(address)
		if err != nil {
			return false
		}
		if _, err := pb.NewClusterServiceClient(conn).Ping(ctx, &pb.PingRequest{}); err == nil {
			return true
		}
	}
	return false
}

// NewStream implements grpc.ClientConnInterface. A stream goes to the leader of the moment, once.
func (l *leaderConn) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	if _, err := pb.NewClusterServiceClient(l).Ping(ctx, &pb.PingRequest{}); err != nil {
		return nil, err
	}
	address, _ := l.guess()
	conn, err := l.conn(address)
	if err != nil {
		return nil, err
	}
	return conn.NewStream(ctx, desc, method, options...)
}

func (l *leaderConn) guess() (address string, tenure context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current, l.tenure
}

// replace turns to a node that has shown that it leads, and cuts short the calls made until now.
func (l *leaderConn) replace(silent, leader string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == silent {
		l.depose()
		l.current = leader
		l.tenure, l.depose = context.WithCancel(context.Background())
	}
}

// prepare connects to the other nodes, so that a failover need not wait for every host's handshakes.
func (l *leaderConn) prepare() {
	address, _ := l.guess()
	for _, other := range l.others(address) {
		if conn, err := l.conn(other); err == nil {
			conn.Connect()
		}
	}
}

func (l *leaderConn) others(address string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.addresses), func(a string) bool { return a == address })
}

// moveOn turns from a failed node to the hinted one or the next, unless another call already has.
func (l *leaderConn) moveOn(failed, hint string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current != failed {
		return
	}
	if hint == "" || l.options.Secret == nil {
		l.current = l.addresses[(slices.Index(l.addresses, failed)+1)%len(l.addresses)]
		return
	}
	if l.current = hint; !slices.Contains(l.addresses, hint) {
		l.addresses = append(l.addresses, hint)
	}
}

func (l *leaderConn) conn(address string) (*grpc.ClientConn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns == nil {
		return nil, errClosed
	}
	if conn := l.conns[address]; conn != nil {
		return conn, nil
	}
	conn, err := grpc.NewClient("passthrough:///coordinator",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			if wire.IsLocal(address) {
				return wire.DialLocal(ctx, address)
			}
			return wire.DialTLS(ctx, l.options.Dial, address, l.options.Secret, wire.GRPC)
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // the dialer has authenticated the peer
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: wire.Hold},
			MinConnectTimeout: time.Minute,
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(wire.MaxResponse)))
	if err == nil {
		l.conns[address] = conn
	}
	return conn, err
}

func (l *leaderConn) drop(address string, conn *grpc.ClientConn) {
	l.mu.Lock()
	if l.conns[address] == conn {
		delete(l.conns, address)
	}
	l.mu.Unlock()
	conn.Close()
}

func (l *leaderConn) close() {
	l.mu.Lock()
	conns := l.conns
	l.conns = nil
	l.mu.Unlock()
	for _, conn := range conns {
		conn.Close()
	}
}

// replyError is the leader's refusal. It prints as its message alone.
type replyError struct{ status *status.Status }

func (e replyError) Error() string              { return e.status.Message() }
func (e replyError) GRPCStatus() *status.Status { return e.status }

func (e replyError) Is(target error) bool {
	switch e.status.Code() {
	case codes.NotFound:
		return target == ErrNotFound
	case codes.AlreadyExists:
		return target == ErrRefused
	case codes.FailedPrecondition:
		return target == ErrGenerationEnded
	}
	return false
}
