package coordinator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/wire"
	"github.com/waypost/waypost/preemption"
)

const (
	leaveTimeout      = 2 * time.Second
	linesPerHeartbeat = 256
	maxCause          = 4096
)

// Session is one host's membership of a job. It is safe for concurrent use.
//
// If the host is cut off for longer than its lease, its generation ends, and the session joins the same
// job again when it can. It gets an End only if the job is over or another host has taken its place.
type Session struct {
	client *Client
	spec   *pb.Spec
	host   *pb.Host
	id     *pb.Session
	stop   context.CancelFunc
	done   chan struct{} // the heartbeats have stopped
	lost   bool          // they stopped for want of a coordinator; read after done
	closed sync.Once

	mu        sync.Mutex
	view      View
	changed   chan struct{}
	version   uint64
	number    uint64 // of the job's latest generation
	dismissed bool
	expired   *pb.End // the latest heartbeat found the lease lost
	rejoins   int
	standing  []*pb.ReportRequest // notices and aborts, to repeat after a rejoin
	progress  Progress
	lines     []*pb.LogLine // not yet delivered
	firstLine uint64
	replying  []string // the ids of questions

	responder Responder
}

func newSession(c *Client, join *pb.JoinRequest, jobID uint64, responder Responder) *Session {
	ctx, stop := context.WithCancel(context.Background())
	s := &Session{
		client:  c,
		spec:    join.Spec,
		host:    join.Host,
		id:      &pb.Session{JobId: jobID, Incarnation: join.Host.Incarnation},
		stop:    stop,
		done:    make(chan struct{}),
		changed: make(chan struct{}),

		responder: responder,
	}
	go func() {
		defer close(s.done)
		var err error
		for err == nil && s.inJob() {
			if err = s.heartbeat(ctx, true); err == nil {
				err = s.rejoinIfExpired(ctx)
			}
		}
		if err != nil && ctx.Err() == nil {
			s.lost = true
			s.dismiss(err.Error())
		}
	}()
	return s
}

// View returns the latest view, and a channel that is closed when there is a newer one.
func (s *Session) View() (View, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.view, s.changed
}

// Next waits for a running generation with this host in it. No generation starts until every host
// calls Next, so call it only when the previous one's work, saves included, is wound up. If the
// caller's generation is still running, Next first waits for its end.
// The error is an *End when the job, or this host's part in it, is over.
func (s *Session) Next(ctx context.Context) (*Generation, error) {
	type moment struct {
		generation uint64
		rejoins    int
	}
	for readyAt := (moment{}); ; { // joining has said ready for the first
		s.mu.Lock()
		view, changed, now := s.view, s.changed, moment{s.number, s.rejoins}
		fresh := view.Generation != nil && !view.Generation.taken
		if fresh {
			view.Generation.taken = true
		}
		s.mu.Unlock()
		switch {
		case view.End != nil:
			return nil, view.End
		case fresh:
			return view.Generation, nil
		case view.Generation == nil && now != readyAt:
			err := s.report(ctx, &pb.ReportRequest{Generation: now.generation, Change: &pb.ReportRequest_Ready{Ready: true}})
			if err != nil && !errors.Is(err, ErrGenerationEnded) {
				return nil, err
			}
			readyAt = now
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for the hosts of job %q: %w", s.spec.Name, context.Cause(ctx))
		}
	}
}

// Notice says that this host is about to be taken away. It is served in this generation or a later one.
func (s *Session) Notice(ctx context.Context, notice preemption.Notice) error {
	message := &pb.Notice{Source: wire.Text(notice.Source, maxCause)}
	if !notice.Deadline.IsZero() {
		message.Deadline = timestamppb.New(notice.Deadline)
	}
	return s.insist(ctx, &pb.ReportRequest{Change: &pb.ReportRequest_Notice{Notice: message}})
}

// RequestSave asks for a Save round. Requests that arrive before its decision share it.
func (s *Session) RequestSave(ctx context.Context) error {
	_, err := s.client.Steer(ctx, s.spec.Name, Save)
	return err
}

// Abort ends the whole job as Failed, for a cause that a restart would not cure.
func (s *Session) Abort(ctx context.Context, cause error) error {
	return s.insist(ctx, failure(0, cause, true))
}

func failure(generation uint64, cause error, fatal bool) *pb.ReportRequest {
	fail := &pb.ReportRequest_Fail{Cause: wire.Text(cause.Error(), maxCause), Fatal: fatal}
	return &pb.ReportRequest{Generation: generation, Change: &pb.ReportRequest_Fail_{Fail: fail}}
}

// Record tells the catalog of a commit, and of the checkpoints that retention deleted after it.
func (s *Session) Record(ctx context.Context, committed Checkpoint, deletedURLs ...string) error {
	return s.client.UpdateCatalog(ctx, CatalogUpdate{s.spec.Name, s.spec.Output, []Checkpoint{committed}, deletedURLs, false})
}

// RecordScan replaces the catalog's entries for the job's output with what storage holds, in commit order.
func (s *Session) RecordScan(ctx context.Context, found []Checkpoint) error {
	return s.client.UpdateCatalog(ctx, CatalogUpdate{s.spec.Name, s.spec.Output, found, nil, true})
}

// SetProgress sets what the next heartbeats carry. It does no I/O, and keeps the Loss and Workers given.
func (s *Session) SetProgress(progress Progress) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress = progress
}

// Log queues a line for `waypost job logs`. It does no I/O. Long lines are cut, and in a flood the
// oldest are dropped.
func (s *Session) Log(text string) {
	line := &pb.LogLine{Time: timestamppb.Now(), Text: wire.Text(text, wire.MaxLogLine)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lines = append(s.lines, line); len(s.lines) > wire.MaxLogLines {
		s.lines, s.firstLine = s.lines[1:], s.firstLine+1
	}
}

// Close sends the last log lines and leaves the job, which fails a generation that this host is in.
// It gives up after two seconds; the lease then ends by itself.
func (s *Session) Close() {
	s.closed.Do(func() {
		s.awaitReplies()
		s.stop()
		if <-s.done; !s.lost {
			ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
			defer cancel()
			for s.heartbeat(ctx, false) == nil && s.hasLines() {
			}
			_ = s.report(ctx, &pb.ReportRequest{Change: &pb.ReportRequest_Leave{Leave: "its agent exited"}})
		}
		s.dismiss("the session is closed")
	})
}

func (s *Session) report(ctx context.Context, request *pb.ReportRequest) error {
	_, err := s.client.hosts.Report(ctx, &pb.ReportRequest{Session: s.id, Generation: request.Generation, Release: request.Release, Change: request.Change})
	return err
}

func ignoreEnded(err error) error {
	if errors.Is(err, ErrGenerationEnded) {
		return nil
	}
	return err
}
