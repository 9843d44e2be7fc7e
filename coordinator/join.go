package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/wire"
)

// The defaults of JoinOptions.
const (
	DefaultMaxRestarts    = 3
	DefaultLease          = 10 * time.Second
	DefaultStartTimeout   = 10 * time.Minute
	DefaultReplaceTimeout = 10 * time.Minute
	DefaultAnswerTimeout  = 10 * time.Minute
	DefaultSettle         = 2 * time.Second
)

// JoinOptions describe a job and this host. Only Job and Host are required.
type JoinOptions struct {
	Job string
	// These must be equal on all hosts. MinHosts defaults to 1, and MaxHosts to MinHosts.
	MinHosts, MaxHosts int
	Output             string
	Settings           map[string]string // 64 KiB in all

	Host        string
	Incarnation string // unique to this session; random by default
	NodeIndex   *int   // a place in the job, below MaxHosts, that no other live host may claim
	Ranks       int    // how many ranks or cores the host brings
	Essential   bool   // a notice to this host stops the whole job: set it where the coordinator is embedded

	// Responder replies to the questions of Client.Ask. Without one, they are refused.
	Responder Responder

	// The rest is taken from the first host to join.

	// MaxRestarts is how many failures in a row the job survives; negative for none.
	// A checkpoint of a new highest step in the catalog starts the count again.
	MaxRestarts    int
	Lease          time.Duration // a host that is silent for this long is lost; at least a second
	StartTimeout   time.Duration // the wait for MinHosts hosts
	ReplaceTimeout time.Duration // the wait for hosts between generations
	AnswerTimeout  time.Duration // the wait for answers to a round
	Settle         time.Duration // the wait for one more host at the start, between MinHosts and MaxHosts
}

func (o JoinOptions) request() *pb.JoinRequest {
	request := &pb.JoinRequest{
		Spec: &pb.Spec{
			Name:           o.Job,
			MinHosts:       clamp(cmp.Or(o.MinHosts, 1)),
			MaxHosts:       clamp(cmp.Or(o.MaxHosts, o.MinHosts, 1)),
			Output:         urlText(o.Output),
			Settings:       map[string]string{},
			MaxRestarts:    max(0, clamp(cmp.Or(o.MaxRestarts, DefaultMaxRestarts))),
			Lease:          durationpb.New(cmp.Or(o.Lease, DefaultLease)),
			StartTimeout:   durationpb.New(cmp.Or(o.StartTimeout, DefaultStartTimeout)),
			ReplaceTimeout: durationpb.New(cmp.Or(o.ReplaceTimeout, DefaultReplaceTimeout)),
			AnswerTimeout:  durationpb.New(cmp.Or(o.AnswerTimeout, DefaultAnswerTimeout)),
			Settle:         durationpb.New(cmp.Or(o.Settle, DefaultSettle)),
		},
		Host: &pb.Host{
			Name:        wire.Text(o.Host, 255),
			Incarnation: cmp.Or(o.Incarnation, rand.Text()),
			Ranks:       clamp(o.Ranks),
			Essential:   o.Essential,
		},
	}
	for key, value := range o.Settings {
		request.Spec.Settings[key] = wire.Text(value, wire.MaxRequest)
	}
	if o.NodeIndex != nil {
		request.Host.NodeIndex = new(clamp(*o.NodeIndex))
	}
	return request
}

// clamp keeps an absurd number absurd, so that the server refuses it.
func clamp(n int) int32 { return int32(min(max(n, -1<<30), 1<<30)) }

// Join adds this host to the running job of that name, or starts one. If live hosts hold its index,
// fill the job or have other settings, it fails at once with ErrRefused; if those hosts are silent, it
// waits for their leases to end. ctx covers only the joining.
func (c *Client) Join(ctx context.Context, options JoinOptions) (*Session, error) {
	request := options.request()
	deadline := time.Now().Add(request.Spec.StartTimeout.AsDuration()).Add(2 * request.Spec.Lease.AsDuration())
	for {
		joined, err := c.hosts.Join(ctx, request)
		if status.Code(err) == codes.Aborted && time.Now().Before(deadline) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("join job %q: %w", options.Job, err)
		}
		return newSession(c, request, joined.JobId, options.Responder), nil
	}
}
