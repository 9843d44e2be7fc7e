package server

import (
	"cmp"
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/state"
	"github.com/waypost/waypost/coordinator/internal/statepb"
)

type hostService struct {
	pb.UnimplementedHostServiceServer
	s *Server
}

func (h hostService) Join(ctx context.Context, request *pb.JoinRequest) (*pb.JoinResponse, error) {
	r, err := h.s.leading()
	if err != nil {
		return nil, err
	}
	result := h.s.propose(ctx, &statepb.Command{Change: &statepb.Command_Join{Join: request}})
	switch status.Code(result.Err) {
	case codes.AlreadyExists:
		if !r.alive(ctx, result.JobID, result.Blockers) {
			return nil, status.Error(codes.Aborted, "the hosts in the way are silent; their leases are running out")
		}
	case codes.Aborted: // paces the client's tries
		r.hold(ctx, state.Topic{Job: result.JobID}, func(m *state.Machine) bool {
			ended, _ := m.Ended(result.JobID)
			return ended
		})
	}
	return &pb.JoinResponse{JobId: result.JobID}, result.Err
}

func (h hostService) Heartbeat(ctx context.Context, request *pb.HeartbeatRequest) (*pb.HeartbeatResponse, error) {
	r, err := h.s.leading()
	if err != nil {
		return nil, err
	}
	probed := func() bool { return false }
	h.s.fsm.read(func(m *state.Machine) {
		if name, ok := m.Holds(request.Session); ok {
			probed = r.renew(request, name)
		}
	})
	response := &pb.HeartbeatResponse{}
	look := func(m *state.Machine) { response.View = m.View(request.Session, request.Version, request.Generation) }
	r.hold(ctx, state.Topic{Job: request.Session.GetJobId()}, func(m *state.Machine) bool {
		look(m)
		response.Questions = r.relay.waiting(request.Session, request.Replying)
		return response.View != nil || len(response.Questions) > 0 || probed()
	})
	// A view is committed and carries its version, so an old one does no harm. Only a deposed leader's
	// ignorance of the host would.
	if response.View.GetEnd().GetDismissed() {
		err = r.read(ctx, look)
	}
	return response, err
}

func (h hostService) Report(ctx context.Context, request *pb.ReportRequest) (*pb.ReportResponse, error) {
	err := h.s.propose(ctx, &statepb.Command{Change: &statepb.Command_Report{Report: request}}).Err
	if request.GetLeave() != "" {
		h.s.fsm.topics.wake(logTopic(request.Session.GetJobId()))
	}
	return &pb.ReportResponse{}, err
}

func (h hostService) Collect(ctx context.Context, request *pb.CollectRequest) (response *pb.CollectResponse, refusal error) {
	err := h.s.poll(ctx, state.Topic{Job: request.Session.GetJobId(), Key: request.Key}, func(m *state.Machine) bool {
		response, refusal = m.Collect(request)
		return len(response.GetMissing()) == 0
	})
	return response, cmp.Or(err, refusal)
}

type jobService struct {
	pb.UnimplementedJobServiceServer
	s *Server
}

// describe runs a query for jobs, and adds their progress.
func (j jobService) describe(ctx context.Context, query func(*state.Machine) []*pb.Job) (jobs []*pb.Job, err error) {
	r, err := j.s.leading()
	if err != nil {
		return nil, err
	}
	err = r.read(ctx, func(m *state.Machine) { jobs = query(m) })
	for _, job := range jobs {
		r.addProgress(job)
	}
	return jobs, err
}

func (j jobService) ListJobs(ctx context.Context, _ *pb.ListJobsRequest) (*pb.ListJobsResponse, error) {
	jobs, err := j.describe(ctx, (*state.Machine).Jobs)
	return &pb.ListJobsResponse{Jobs: jobs}, err
}

func (j jobService) GetJob(ctx context.Context, request *pb.GetJobRequest) (*pb.GetJobResponse, error) {
	var job *pb.Job
	var missing error
	_, err := j.describe(ctx, func(m *state.Machine) []*pb.Job {
		if job, missing = m.Job(request.Name); missing != nil {
			return nil
		}
		return []*pb.Job{job}
	})
	return &pb.GetJobResponse{Job: job}, cmp.Or(err, missing)
}

func (j jobService) GetLogs(ctx context.Context, request *pb.GetLogsRequest) (*pb.GetLogsResponse, error) {
	r, err := j.s.leading()
	if err != nil {
		return nil, err
	}
	page := &pb.GetLogsResponse{}
	r.hold(ctx, logTopic(request.JobId), func(m *state.Machine) bool {
		page.Ended, page.Complete = m.Ended(request.JobId)
		page.Lines, page.Cursor = r.linesAfter(request.JobId, request.Cursor)
		return !request.Wait || page.Complete || len(page.Lines) > 0
	})
	j.s.fsm.read(func(m *state.Machine) { page.Ended, _ = m.Ended(request.JobId) })
	return page, nil
}

func (j jobService) Steer(ctx context.Context, request *pb.SteerRequest) (*pb.SteerResponse, error) {
	result := j.s.propose(ctx, &statepb.Command{Change: &statepb.Command_Steer{Steer: request}})
	return &pb.SteerResponse{JobId: result.JobID, Round: result.Round}, result.Err
}

func (j jobService) UpdateCatalog(ctx context.Context, request *pb.UpdateCatalogRequest) (*pb.UpdateCatalogResponse, error) {
	return &pb.UpdateCatalogResponse{}, j.s.propose(ctx, &statepb.Command{Change: &statepb.Command_Catalog{Catalog: request}}).Err
}

func (j jobService) ListCheckpoints(ctx context.Context, request *pb.ListCheckpointsRequest) (page *pb.ListCheckpointsResponse, err error) {
	err = j.s.poll(ctx, state.Topic{}, func(m *state.Machine) bool {
		page = m.Checkpoints(request)
		return !request.Wait || len(page.Checkpoints) > 0
	})
	return page, err
}
