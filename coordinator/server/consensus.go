package server

import (
	"context"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/waypost/waypost/coordinator/internal/state"
	"github.com/waypost/waypost/coordinator/internal/statepb"
	"github.com/waypost/waypost/coordinator/internal/wire"
)

var errNotLeader = status.Error(codes.Unavailable, "this node is not the leader; a leader needs a majority of the nodes")

func unavailable(err error) error { return status.Error(codes.Unavailable, err.Error()) }

// followLeadership starts a reign for each term won, and keeps the health service current.
func (s *Server) followLeadership(leads <-chan bool) {
	abdicate := func() {}
	defer func() { abdicate() }()
	ticker := time.NewTicker(wire.Hold)
	defer ticker.Stop()
	for {
		serving := grpc_health_v1.HealthCheckResponse_SERVING
		if leader, _ := s.raft.LeaderWithID(); leader == "" {
			serving = grpc_health_v1.HealthCheckResponse_NOT_SERVING
		}
		s.health.SetServingStatus("", serving)
		select {
		case leader := <-leads:
			if abdicate(); leader {
				abdicate = s.beginReign()
			}
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
	}
}

// beginReign leads in the background until the returned function is called.
func (s *Server) beginReign() (end func()) {
	ctx, cancel := context.WithCancel(s.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		term := s.raft.CurrentTerm()
		for await(ctx, s.raft.Barrier(0)) != nil { // then all earlier terms are applied
			if wire.Sleep(ctx, 10*time.Millisecond); ctx.Err() != nil {
				return
			}
		}
		r := newReign(ctx, s, term)
		s.reign.Store(r)
		s.fsm.topics.wake(leadership)
		s.log.Info("leading", "term", term)
		r.keepTime()
		s.reign.Store(nil)
		s.log.Info("no longer leading", "term", term)
	}()
	return func() { cancel(); <-done }
}

// leading returns the current reign, or an error that sends the client elsewhere.
func (s *Server) leading() (*reign, error) {
	if r := s.reign.Load(); r != nil && r.ctx.Err() == nil {
		return r, nil
	}
	return nil, errNotLeader
}

// await waits for a future. Raft leaves some unanswered when it shuts down.
func await(ctx context.Context, future raft.Future) error {
	done := make(chan error, 1)
	go func() { done <- future.Error() }()
	select {
	case err := <-done:
		if err != nil {
			return unavailable(err)
		}
		return nil
	case <-ctx.Done():
		return unavailable(context.Cause(ctx))
	}
}

// propose commits and applies a command. After UNAVAILABLE it may or may not take effect.
func (s *Server) propose(ctx context.Context, command *statepb.Command) state.Result {
	if _, err := s.leading(); err != nil {
		return state.Result{Err: err}
	}
	if err := state.Validate(command); err != nil {
		return state.Result{Err: err}
	}
	command.Format, command.Time = state.Format, timestamppb.Now()
	data, err := proto.Marshal(command)
	if err != nil {
		return state.Result{Err: err}
	}
	future := s.raft.Apply(data, peerTimeout)
	if err := await(ctx, future); err != nil {
		return state.Result{Err: err}
	}
	return future.Response().(state.Result)
}

// read runs a query linearizably: once a majority has confirmed that this reign still holds.
func (r *reign) read(ctx context.Context, query func(*state.Machine)) error {
	if err := await(ctx, r.s.raft.VerifyLeader()); err != nil {
		return err
	}
	if r.s.raft.CurrentTerm() != r.term {
		return errNotLeader
	}
	r.s.fsm.read(query)
	return nil
}

func (s *Server) read(ctx context.Context, query func(*state.Machine)) error {
	r, err := s.leading()
	if err != nil {
		return err
	}
	return r.read(ctx, query)
}

// hold waits, for at most wire.Hold, until ready holds. It checks again at each change of the topic.
func (r *reign) hold(ctx context.Context, topic state.Topic, ready func(*state.Machine) bool) {
	limit := time.NewTimer(wire.Hold)
	defer limit.Stop()
	for {
		changed, ok := r.s.fsm.topics.wait(topic), false
		if r.s.fsm.read(func(m *state.Machine) { ok = ready(m) }); ok {
			return
		}
		select {
		case <-changed:
			continue
		case <-limit.C:
		case <-ctx.Done():
		case <-r.ctx.Done():
		}
		return
	}
}

// poll runs a query that reports whether it found what it waits for, and holds the call until it does.
// Its last run is linearizable.
func (s *Server) poll(ctx context.Context, topic state.Topic, query func(*state.Machine) bool) error {
	r, err := s.leading()
	if err != nil {
		return err
	}
	r.hold(ctx, topic, query)
	return r.read(ctx, func(m *state.Machine) { query(m) })
}
