package server

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/state"
	"github.com/waypost/waypost/coordinator/internal/wire"
)

const (
	maxQuestions    = 256
	maxQuestionBody = 64 << 10
	// abandoned is how long a question stays after its asker's last call.
	abandoned = 5 * time.Second
)

// A relay holds the open questions to hosts. A new leader has none, and their askers ask again.
type relay struct {
	mu   sync.Mutex
	open map[string]*question
}

type question struct {
	*pb.Question
	jobID   uint64
	replies []*reply // by member
	size    int64    // of the replies begun
	idle    time.Duration
	failure error
}

type reply struct {
	host     *pb.Host
	data     []byte
	complete bool
}

// topic cannot be an exchange's, whose key is valid UTF-8.
func (q *question) topic() state.Topic { return state.Topic{Job: q.jobID, Key: "\xfe"} }

func (q *question) awaits(session *pb.Session) *reply {
	if q.jobID == session.GetJobId() && q.failure == nil {
		for _, r := range q.replies {
			if r.host.Incarnation == session.Incarnation && !r.complete {
				return r
			}
		}
	}
	return nil
}

// waiting returns the questions that a host has yet to take up.
func (r *relay) waiting(session *pb.Session, replying []string) (questions []*pb.Question) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, q := range r.open {
		if q.awaits(session) != nil && !slices.Contains(replying, id) {
			questions = append(questions, q.Question)
		}
	}
	return questions
}

// age drops the abandoned questions. It is called once a tick.
func (r *relay) age() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, q := range r.open {
		if q.idle += tick; q.idle > abandoned {
			delete(r.open, id)
		}
	}
}

// pose returns the open question with the request's id, and whether it had to make it.
func (r *relay) pose(m *state.Machine, request *pb.AskRequest) (q *question, fresh bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if q = r.open[request.Question.Id]; q != nil && q.Topic == request.Question.Topic {
		q.idle = 0
		return q, false, nil
	}
	if q != nil || len(r.open) >= maxQuestions {
		return nil, false, status.Errorf(codes.ResourceExhausted, "%d questions to hosts are open, or one has this id: try again", maxQuestions)
	}
	jobID, members, err := m.Members(request.Name)
	if err != nil {
		return nil, false, err
	}
	if !request.All {
		members = members[:1]
	}
	q = &question{Question: request.Question, jobID: jobID}
	for _, member := range members {
		q.replies = append(q.replies, &reply{host: member})
	}
	if r.open == nil {
		r.open = map[string]*question{}
	}
	r.open[q.Id] = q
	return q, true, nil
}

// outcome returns the replies or the hosts awaited, and closes a question that is over.
func (r *relay) outcome(m *state.Machine, q *question) (*pb.AskResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	response := &pb.AskResponse{}
	for _, reply := range q.replies {
		if reply.complete {
			response.Replies = append(response.Replies, reply.data)
		} else if _, live := m.Holds(&pb.Session{JobId: q.jobID, Incarnation: reply.host.Incarnation}); live {
			response.Awaited = append(response.Awaited, reply.host.Name)
		} else if q.failure == nil {
			q.failure = status.Errorf(codes.NotFound, "%s left the job before it replied", reply.host.Name)
		}
	}
	if q.failure == nil && len(response.Awaited) > 0 {
		return &pb.AskResponse{Awaited: response.Awaited}, nil
	}
	delete(r.open, q.Id)
	return response, q.failure
}

func (j jobService) Ask(ctx context.Context, request *pb.AskRequest) (response *pb.AskResponse, err error) {
	if q := request.Question; q.GetId() == "" || len(q.Id)+len(q.Topic)+len(q.Body) > maxQuestionBody {
		return nil, status.Errorf(codes.InvalidArgument, "a question needs an id, and may have %d bytes", maxQuestionBody)
	}
	if !strings.HasPrefix(request.Question.Topic, wire.ShowPrefix) && !mayChange(ctx) {
		return nil, errReadOnly
	}
	r, err := j.s.leading()
	if err != nil {
		return nil, err
	}
	var q *question
	var fresh bool
	if j.s.fsm.read(func(m *state.Machine) { q, fresh, err = r.relay.pose(m, request) }); err != nil {
		return nil, err
	}
	if fresh {
		j.s.fsm.topics.wake(state.Topic{Job: q.jobID})
	}
	r.hold(ctx, q.topic(), func(m *state.Machine) bool {
		response, err = r.relay.outcome(m, q)
		return err != nil || len(response.Awaited) == 0
	})
	return response, err
}

func (h hostService) Reply(_ context.Context, request *pb.ReplyRequest) (*pb.ReplyResponse, error) {
	r, err := h.s.leading()
	if err != nil {
		return nil, err
	}
	q, err := r.relay.take(request)
	if err != nil {
		return nil, err
	}
	h.s.fsm.topics.wake(q.topic())
	return &pb.ReplyResponse{}, nil
}

// take adds a piece to a reply.
func (r *relay) take(piece *pb.ReplyRequest) (*question, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	q := r.open[piece.QuestionId]
	var reply *reply
	if q != nil {
		reply = q.awaits(piece.Session)
	}
	if reply == nil || piece.Offset < 0 || piece.Offset > int64(len(reply.data)) {
		return nil, status.Error(codes.NotFound, "nobody awaits this reply")
	}
	q.size += piece.Offset + int64(len(piece.Data)) - int64(len(reply.data))
	switch {
	case piece.Error != "":
		q.failure = status.Error(codes.Unknown, piece.Error)
	case q.size > wire.MaxReplies:
		q.failure = status.Errorf(codes.ResourceExhausted, "the hosts' replies have over %d MiB: ask for less", wire.MaxReplies>>20)
	default:
		reply.data = append(reply.data[:piece.Offset], piece.Data...)
		reply.complete = int64(len(reply.data)) >= piece.Size
	}
	return q, nil
}
