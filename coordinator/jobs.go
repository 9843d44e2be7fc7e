package coordinator

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/wire"
)

// Jobs lists running and recently ended jobs, oldest first, without hosts and history.
func (c *Client) Jobs(ctx context.Context) ([]*pb.Job, error) {
	response, err := c.jobs.ListJobs(ctx, &pb.ListJobsRequest{})
	return response.GetJobs(), err
}

// Job describes the latest job of that name, or fails with ErrNotFound.
func (c *Client) Job(ctx context.Context, name string) (*pb.Job, error) {
	response, err := c.jobs.GetJob(ctx, &pb.GetJobRequest{Name: name})
	return response.GetJob(), err
}

// Steer asks a running job to Save, Preempt or Cancel, and returns once Raft has the request.
func (c *Client) Steer(ctx context.Context, name string, action Action) (*pb.SteerResponse, error) {
	return c.jobs.Steer(ctx, &pb.SteerRequest{RequestId: rand.Text(), Name: name, Action: pb.Action(action)})
}

// SaveNow asks a running job to save, and waits until the catalog has a checkpoint of that sync point
// or a later step. If a failure loses the save, it asks again.
func (c *Client) SaveNow(ctx context.Context, name string) (Checkpoint, error) {
	var asked *pb.SteerResponse
	var served *pb.Job // the job when the round was first seen complete
	for ; ; wire.Sleep(ctx, 20*time.Millisecond) {
		if asked == nil {
			var err error
			if asked, err = c.Steer(ctx, name, Save); err != nil {
				return Checkpoint{}, err
			}
		}
		job, err := c.Job(ctx, name)
		if err != nil {
			return Checkpoint{}, fmt.Errorf("wait for job %q to save: %w", name, err)
		}
		if job.Id != asked.JobId {
			return Checkpoint{}, fmt.Errorf("job %q ended and was started again before its save was seen", name)
		}
		if served == nil && job.LastRound.GetId() >= asked.Round {
			served = job
		}
		last := job.LastCheckpoint
		switch {
		case last != nil && served != nil && last.Step >= served.LastRound.GetStep():
			return checkpointOf(last), nil
		case last != nil && last.Step == job.End.GetStep() && (job.State == Done.String() || Action(job.LastRound.GetAction()) >= Preempt):
			return checkpointOf(last), nil
		case job.End != nil:
			return Checkpoint{}, fmt.Errorf("job %q ended (%s) before it saved: %s", name, job.State, job.End.Cause)
		case served != nil && job.Generation != served.Generation:
			asked, served = nil, nil
		}
	}
}

// Logs calls yield for the recent log lines of the latest job of that name and, with follow, for new
// ones until the job has ended. Lines live in the leader's memory, so a failover loses the earlier ones.
func (c *Client) Logs(ctx context.Context, name string, follow bool, yield func(*pb.LogLine) error) error {
	job, err := c.Job(ctx, name)
	if err != nil {
		return err
	}
	request := &pb.GetLogsRequest{JobId: job.Id, Wait: follow}
	for ended := job.End != nil; ; {
		page, err := c.jobs.GetLogs(ctx, request)
		if ended && errors.Is(err, ErrUnreachable) { // an embedded coordinator goes with its job
			return nil
		}
		if err != nil {
			return err
		}
		for _, line := range page.Lines {
			if err := yield(line); err != nil {
				return err
			}
		}
		if !follow || page.Complete {
			return nil
		}
		request.Cursor, ended = page.Cursor, page.Ended
	}
}
