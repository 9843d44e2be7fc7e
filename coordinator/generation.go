package coordinator

import (
	"context"
	"fmt"
	"slices"
	"sync"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/wire"
)

// Generation is one fixed set of hosts that work together, as one of them sees it. Once it has
// ended, its methods fail with ErrGenerationEnded and change nothing. They may run concurrently.
type Generation struct {
	Number  uint64   // counts from 1
	Members []Member // those that claim an index, by index, and then the others in the order of joining
	Index   int      // this host's place in Members
	Reason  string   // why it began
	Cause   string   // the first cause of the previous generation's failure, if that failed

	session *Session
	ctx     context.Context
	end     context.CancelCauseFunc
	taken   bool // Next has returned it; guarded by session.mu

	mu   sync.Mutex
	read []string // keys to release with the next report
}

// newGeneration returns nil if the session's host is no member.
func newGeneration(s *Session, message *pb.Generation) *Generation {
	index := slices.IndexFunc(message.Members, func(h *pb.Host) bool { return h.Incarnation == s.id.Incarnation })
	if index < 0 {
		return nil
	}
	g := &Generation{Number: message.Number, Index: index, Reason: message.Reason, Cause: message.Cause, session: s}
	for _, host := range message.Members {
		g.Members = append(g.Members, Member{host.Name, host.Incarnation, int(host.Ranks)})
	}
	g.ctx, g.end = context.WithCancelCause(context.Background())
	return g
}

// Context ends with the generation. Its cause wraps ErrGenerationEnded and says why.
func (g *Generation) Context() context.Context { return g.ctx }

// Host returns this host's index and the number of hosts.
func (g *Generation) Host() (index, count int) { return g.Index, len(g.Members) }

// Answer gives the first boundary that none of this host's ranks has passed: the highest of their
// gates' answers. Only the first answer to a round counts.
func (g *Generation) Answer(ctx context.Context, round uint64, step int64) error {
	answer := &pb.ReportRequest_Answer{Round: round, Step: step}
	return g.report(ctx, &pb.ReportRequest{Change: &pb.ReportRequest_Answer_{Answer: answer}})
}

// Complete says that all of this host's ranks have reached the round's step, and that its save has
// begun (Save) or is committed (the other actions). The next round opens only after all have said so.
// The last host to say so may end the generation, so that end is no error here.
func (g *Generation) Complete(ctx context.Context, round uint64) error {
	return ignoreEnded(g.report(ctx, &pb.ReportRequest{Change: &pb.ReportRequest_Complete{Complete: round}}))
}

// Finish says that this host has no more to do. From then on it answers each round with step and
// completes it. The job ends when all members have finished, with the worst outcome and the highest
// step. Call Session.Next afterwards: if the generation ends first, another follows.
func (g *Generation) Finish(ctx context.Context, outcome Outcome, step int64) error {
	finish := &pb.End{Outcome: pb.Outcome(outcome), Step: step}
	return ignoreEnded(g.report(ctx, &pb.ReportRequest{Change: &pb.ReportRequest_Finish{Finish: finish}}))
}

// Fail ends the generation. The first cause wins, and later ones are no error. Another generation
// follows unless the job is out of restarts.
func (g *Generation) Fail(ctx context.Context, cause error) error {
	return ignoreEnded(g.session.report(ctx, failure(g.Number, cause, false)))
}

// Gather gives host 0 every host's value, once Raft has them all. The others get nil as soon as
// Raft has theirs. Keys are unique within a generation, and a value has at most 256 KiB.
func (g *Generation) Gather(ctx context.Context, key string, value []byte) ([][]byte, error) {
	return g.exchange(ctx, key, pb.Pattern_PATTERN_GATHER, value, true, g.Index == 0)
}

// Broadcast gives every host the value of host 0.
func (g *Generation) Broadcast(ctx context.Context, key string, value []byte) ([]byte, error) {
	values, err := g.exchange(ctx, key, pb.Pattern_PATTERN_BROADCAST, value, g.Index == 0, true)
	if err != nil {
		return nil, err
	}
	return values[0], nil
}

// Exchange gives every host every host's value, which also makes it a barrier.
func (g *Generation) Exchange(ctx context.Context, key string, value []byte) ([][]byte, error) {
	return g.exchange(ctx, key, pb.Pattern_PATTERN_ALL, value, true, true)
}

func (g *Generation) exchange(ctx context.Context, key string, pattern pb.Pattern, value []byte, writes, reads bool) ([][]byte, error) {
	if reads {
		defer g.release(key)
	}
	if writes {
		put := &pb.ReportRequest_Put{Key: key, Pattern: pattern, Value: value}
		if err := g.report(ctx, &pb.ReportRequest{Change: &pb.ReportRequest_Put_{Put: put}}); err != nil {
			return nil, fmt.Errorf("send %q: %w", key, err)
		}
	}
	if !reads {
		return nil, nil
	}
	if writes && (len(g.Members) == 1 || pattern == pb.Pattern_PATTERN_BROADCAST) {
		return [][]byte{value}, nil
	}
	ctx, stop := g.bind(ctx)
	defer stop()
	request := &pb.CollectRequest{Session: g.session.id, Generation: g.Number, Key: key, Pattern: pattern}
	for awaited := "the other hosts"; ; {
		response, err := g.session.client.hosts.Collect(ctx, request)
		if err != nil {
			if ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			return nil, fmt.Errorf("wait for %q from %s: %w", key, awaited, err)
		}
		if len(response.Missing) == 0 {
			return response.Values, nil
		}
		var names []string
		for _, index := range response.Missing {
			names = append(names, fmt.Sprintf("host %d (%s)", index, g.Members[index].Host))
		}
		awaited = wire.List(names)
	}
}

func (g *Generation) release(keys ...string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.read = append(g.read, keys...)
}

func (g *Generation) report(ctx context.Context, request *pb.ReportRequest) error {
	if err := context.Cause(g.ctx); err != nil {
		return err
	}
	ctx, stop := g.bind(ctx)
	defer stop()
	g.mu.Lock()
	request.Generation, request.Release, g.read = g.Number, g.read, nil
	g.mu.Unlock()
	err := g.session.report(ctx, request)
	if err != nil {
		g.release(request.Release...)
		if cause := context.Cause(g.ctx); cause != nil {
			return cause
		}
	}
	return err
}

// bind makes ctx end with the generation too.
func (g *Generation) bind(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unlink := context.AfterFunc(g.ctx, func() { cancel(context.Cause(g.ctx)) })
	return ctx, func() { unlink(); cancel(nil) }
}
