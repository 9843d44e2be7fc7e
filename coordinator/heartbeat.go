package coordinator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/preemption"
)

// maxStanding bounds the reports kept for a rejoin. The first notices have the earliest deadlines.
const maxStanding = 16

func (s *Session) inJob() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.dismissed
}

func (s *Session) hasLines() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.lines) > 0
}

func (s *Session) heartbeat(ctx context.Context, wait bool) error {
	s.mu.Lock()
	request := &pb.HeartbeatRequest{
		Session:    s.id,
		Generation: s.number,
		Progress:   s.progress.message(),
		Lines:      s.lines[:min(len(s.lines), linesPerHeartbeat)],
		FirstLine:  s.firstLine,
		Replying:   slices.Clone(s.replying),
	}
	if wait && len(s.lines) <= linesPerHeartbeat {
		request.Version = s.version
	}
	s.mu.Unlock()
	response, err := s.client.hosts.Heartbeat(ctx, request)
	if err != nil {
		return err
	}
	if wait && response.View == nil { // the job is at rest
		s.client.leader.prepare()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if sent := request.FirstLine + uint64(len(request.Lines)); sent > s.firstLine {
		s.lines, s.firstLine = s.lines[sent-s.firstLine:], sent
	}
	if wait {
		s.takeQuestions(ctx, response.Questions)
	}
	switch view := response.View; {
	case view.GetEnd().GetMayRejoin():
		s.expired = view.End
		s.show(&pb.View{Generation: &pb.Generation{Number: s.number}, EndedBecause: view.End.Cause})
	case view.GetVersion() > s.version || view.GetEnd() != nil:
		s.show(view)
	}
	return nil
}

func (s *Session) dismiss(cause string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.show(&pb.View{End: &pb.End{Outcome: pb.Outcome_OUTCOME_FAILED, Cause: cause, Dismissed: true}})
}

// show makes next the view. The first End stays.
func (s *Session) show(next *pb.View) {
	s.version, s.dismissed = next.Version, next.End.GetDismissed()
	if s.view.End != nil {
		return
	}
	view := View{Generation: s.view.Generation}
	number, because := next.Generation.GetNumber(), next.EndedBecause
	if end := next.End; end != nil {
		view.End = &End{Outcome(end.Outcome), end.Step, end.Cause, end.Dismissed}
		because = view.End.Error()
	}
	if g := view.Generation; g != nil && (!next.Active || number != g.Number) {
		g.end(fmt.Errorf("%w: %s", ErrGenerationEnded, because))
		view.Generation = nil
	}
	if next.Active && number != s.number {
		view.Generation = newGeneration(s, next.Generation)
	}
	if round := next.Round; round != nil && view.Generation != nil {
		view.Round = &Round{round.Id, Action(round.Action), round.Step != nil, round.GetStep()}
	}
	if notice := next.Notice; notice != nil {
		view.Notice = &preemption.Notice{Source: notice.Source}
		if notice.Deadline != nil {
			view.Notice.Deadline = notice.Deadline.AsTime()
		}
	}
	s.view, s.number = view, number
	s.announce()
}

func (s *Session) announce() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// insist sends a report that must not be lost with the host's lease.
func (s *Session) insist(ctx context.Context, request *pb.ReportRequest) error {
	s.mu.Lock()
	if len(s.standing) < maxStanding || request.GetFail() != nil {
		s.standing = append(s.standing, request)
	}
	s.mu.Unlock()
	return ignoreEnded(s.report(ctx, request))
}

// rejoinIfExpired makes one try. The next heartbeat tells whether another is needed.
func (s *Session) rejoinIfExpired(ctx context.Context) error {
	s.mu.Lock()
	expired := s.expired
	s.expired = nil
	s.mu.Unlock()
	if expired == nil {
		return nil
	}
	_, err := s.client.hosts.Join(ctx, &pb.JoinRequest{Spec: s.spec, Host: s.host, JobId: s.id.JobId})
	switch {
	case status.Code(err) == codes.Aborted:
		return nil
	case errors.Is(err, ErrRefused) || errors.Is(err, ErrNotFound):
		s.dismiss(expired.Cause + ", and its place has gone to another")
		return nil
	case err != nil:
		return err
	}
	s.mu.Lock()
	standing := s.standing
	s.rejoins++
	s.announce()
	s.mu.Unlock()
	for _, request := range standing {
		if err := ignoreEnded(s.report(ctx, request)); err != nil {
			return err
		}
	}
	return nil
}
