package coordinator

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/wire"
)

// A Question asks a running job's hosts for what only they know. It passes through the leader's
// memory and not through Raft, so after a failover a host may get it twice.
type Question struct {
	Topic string // the read-only credential may ask those that start with "show/"
	Body  []byte // up to 64 KiB
	All   bool   // ask every host, not just the first
}

// A Responder replies to a question, on a goroutine of its own. ctx ends with the session.
type Responder func(ctx context.Context, topic string, body []byte) ([]byte, error)

// Ask returns the hosts' replies, in their order, or the first error that one gives. It fails with
// ErrNotFound if the job has no running host, or one leaves first. ctx bounds the wait.
func (c *Client) Ask(ctx context.Context, job string, q Question) ([][]byte, error) {
	request := &pb.AskRequest{Name: job, All: q.All, Question: &pb.Question{Id: rand.Text(), Topic: q.Topic, Body: q.Body}}
	for awaited := []string(nil); ; {
		response, err := c.jobs.Ask(ctx, request)
		if err != nil && ctx.Err() != nil && awaited != nil {
			return nil, fmt.Errorf("wait for %s to reply: %w", wire.List(awaited), context.Cause(ctx))
		}
		if awaited = response.GetAwaited(); len(awaited) == 0 {
			return response.GetReplies(), err
		}
	}
}

// ClockOffset returns what to add to this host's clock to get the leader's. It is right to within
// half the shortest of a few round trips.
func (c *Client) ClockOffset(ctx context.Context) (offset time.Duration, err error) {
	shortest := time.Duration(-1)
	for range 8 {
		sent := time.Now()
		response, err := c.cluster.Ping(ctx, &pb.PingRequest{})
		if err != nil {
			return 0, err
		}
		if trip := time.Since(sent); shortest < 0 || trip < shortest {
			shortest, offset = trip, response.Time.AsTime().Sub(sent.Add(trip/2))
		}
	}
	return offset, nil
}

// takeQuestions starts to reply. It needs s.mu.
func (s *Session) takeQuestions(ctx context.Context, questions []*pb.Question) {
	for _, q := range questions {
		s.replying = append(s.replying, q.Id)
		go func() {
			s.reply(ctx, q)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.replying = slices.DeleteFunc(s.replying, func(id string) bool { return id == q.Id })
		}()
	}
}

// reply drops errors: a question that still lacks its reply comes again.
func (s *Session) reply(ctx context.Context, q *pb.Question) {
	piece := &pb.ReplyRequest{Session: s.id, QuestionId: q.Id}
	var data []byte
	var err error
	if s.responder == nil {
		piece.Error = "this job takes no questions"
	} else if data, err = s.responder(ctx, q.Topic, q.Body); err != nil {
		data, piece.Error = nil, wire.Text(err.Error(), maxCause)
	}
	for piece.Size = int64(len(data)); ; piece.Offset += int64(len(piece.Data)) {
		piece.Data = data[piece.Offset:min(piece.Size, piece.Offset+wire.MaxRequest/2)]
		if _, err := s.client.hosts.Reply(ctx, piece); err != nil || piece.Offset+int64(len(piece.Data)) == piece.Size {
			return
		}
	}
}

// awaitReplies gives the replies under way a moment to go out.
func (s *Session) awaitReplies() {
	for deadline := time.Now().Add(leaveTimeout); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		s.mu.Lock()
		idle := len(s.replying) == 0
		s.mu.Unlock()
		if idle {
			return
		}
	}
}
