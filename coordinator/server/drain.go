package server

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/waypost/waypost/coordinator/internal/state"
	"github.com/waypost/waypost/coordinator/internal/wire"
)

// Linger waits until no job is serving a notice, and the hosts of all ended jobs have left or lost
// their leases. Call it before Close, so that no save loses its coordinator and no host misses the end.
//
// It also ends after 50 election timeouts without a leader. The other nodes may have seen the jobs
// settle and gone, and this one cannot learn of that alone.
func (s *Server) Linger(ctx context.Context) error {
	const pause = 5 * time.Millisecond
	for leaderless := time.Duration(0); ; leaderless += pause {
		var jobs []string
		s.fsm.read(func(m *state.Machine) { jobs = m.Unsettled() })
		if len(jobs) == 0 {
			return nil
		}
		if leader, _ := s.raft.LeaderWithID(); leader != "" {
			leaderless = 0
		} else if leaderless > 50*s.raft.ReloadableConfig().ElectionTimeout {
			s.log.Warn("no leader, so nothing more can be committed", "jobs", wire.List(jobs))
			return nil
		}
		select {
		case <-time.After(pause):
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		case <-ctx.Done():
			return fmt.Errorf("wait for the hosts of job %s to stop: %w", wire.List(jobs), context.Cause(ctx))
		}
	}
}

// Drain readies a node that has been told to stop. Its jobs may have been signalled at the same moment,
// so if any is running it allows wait for their notices to arrive. Then it lingers, and hands over the lead.
func (s *Server) Drain(ctx context.Context, wait time.Duration) error {
	running := 0
	if s.fsm.read(func(m *state.Machine) { running = m.Running() }); running > 0 {
		wire.Sleep(ctx, wait)
	}
	err := s.Linger(ctx)
	if s.raft.State() == raft.Leader {
		wire.Sleep(ctx, 200*time.Millisecond)       // for the followers, which may be draining too, to learn of the last commits
		_ = await(ctx, s.raft.LeadershipTransfer()) // if it fails, the others hold an election
	}
	return err
}
