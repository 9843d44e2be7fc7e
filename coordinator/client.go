// Package coordinator is the client of the service that holds jobs, their hosts, sync points and the
// checkpoint catalog. Package server runs that service, in a cluster or inside a job's first host.
//
// A host's agent, speaking for all of its ranks:
//
//  1. calls Client.Join for a Session, which keeps its lease alive until Session.Close;
//  2. calls Session.Next for a Generation, and works until Generation.Context ends;
//  3. meanwhile serves each Round in Session.View: Generation.Answer, run to the round's step, save,
//     Generation.Complete;
//  4. calls Generation.Fail if its work breaks, or Generation.Finish when none is left;
//  5. winds up its work and goes back to 2, until Session.Next returns an *End.
//
// Every call finds the leader, and is repeated safely until it gets an answer or patience runs out.
package coordinator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/wire"
	"github.com/waypost/waypost/internal/auth"
)

// DefaultPatience is how long a call waits for a leader, unless Options say otherwise.
const DefaultPatience = 5 * time.Minute

// Errors to test for with errors.Is.
var (
	ErrUnreachable     = errors.New("no answer from the coordinator")
	ErrNotFound        = errors.New("not found")
	ErrRefused         = errors.New("refused") // live hosts or jobs are in the way
	ErrGenerationEnded = errors.New("the generation has ended")
)

// Secret is a cluster's secret, or its read-only credential.
type Secret = auth.Secret

// LoadSecret reads the file at path or, if path is empty, the one that WAYPOST_SECRET_FILE names.
func LoadSecret(path string) (*Secret, error) { return auth.Load(path) }

// Options say how to reach a coordinator.
type Options struct {
	// Addresses are host:port of some nodes, or an embedded coordinator's local address.
	Addresses []string
	// Secret is needed for all but a local address.
	Secret *Secret
	// Patience is how long a call, or a session, goes on without an answer from a leader.
	Patience time.Duration
	// Dial replaces the system's way of opening a TCP connection.
	Dial func(ctx context.Context, address string) (net.Conn, error)
}

// Client talks to a coordinator. It is safe for concurrent use.
type Client struct {
	leader  *leaderConn
	hosts   pb.HostServiceClient
	jobs    pb.JobServiceClient
	cluster pb.ClusterServiceClient
}

// New returns a client, which connects when it is first used.
func New(options Options) (*Client, error) {
	if len(options.Addresses) == 0 {
		return nil, errors.New("no coordinator address")
	}
	for _, address := range options.Addresses {
		if wire.IsLocal(address) {
			continue
		}
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
			return nil, fmt.Errorf("coordinator address %q: want host:port", address)
		}
		if options.Secret == nil {
			return nil, auth.ErrNoSecret
		}
	}
	options.Patience = cmp.Or(options.Patience, DefaultPatience)
	leader := &leaderConn{
		options:   options,
		addresses: slices.Clone(options.Addresses),
		current:   options.Addresses[0],
		conns:     map[string]*grpc.ClientConn{},
	}
	leader.tenure, leader.depose = context.WithCancel(context.Background())
	return &Client{leader, pb.NewHostServiceClient(leader), pb.NewJobServiceClient(leader), pb.NewClusterServiceClient(leader)}, nil
}

// Close ends the connections. Close the client's sessions first, or their leases have to run out.
func (c *Client) Close() { c.leader.close() }

// LocalAddresses lists this user's embedded coordinators on this host: those that were started with
// the same WAYPOST_SCOPE, which is normally unset. Any of them may be gone by the time it is dialled.
func LocalAddresses() ([]string, error) {
	addresses, err := wire.ListLocal()
	return slices.DeleteFunc(addresses, func(address string) bool { return wire.CheckLocal(address) != nil }), err
}
