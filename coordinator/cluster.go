package coordinator

import (
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/wire"
)

// Cluster lists the members, and tells which of them the leader can reach.
func (c *Client) Cluster(ctx context.Context) (*pb.GetClusterResponse, error) {
	return c.cluster.GetCluster(ctx, &pb.GetClusterRequest{})
}

// AddMember makes the running node at address a voter.
func (c *Client) AddMember(ctx context.Context, address string) error {
	_, err := c.cluster.AddMember(ctx, &pb.AddMemberRequest{Address: address})
	return err
}

// RemoveMember removes a voter, unless the reachable ones left would be no quorum.
// Removing a node that is no member changes nothing.
func (c *Client) RemoveMember(ctx context.Context, address string) error {
	_, err := c.cluster.RemoveMember(ctx, &pb.RemoveMemberRequest{Address: address})
	return err
}

// Snapshot makes the leader take a snapshot and shorten its log now. Nodes also do so by themselves.
func (c *Client) Snapshot(ctx context.Context) error {
	_, err := c.cluster.Snapshot(ctx, &pb.SnapshotRequest{})
	return err
}

// Backup returns the jobs and the catalog, as of one instant.
func (c *Client) Backup(ctx context.Context) ([]byte, error) {
	response, err := c.cluster.Backup(ctx, &pb.BackupRequest{})
	return response.GetData(), err
}

// Restore replaces the jobs and the catalog with a backup; jobs that were running in it become failed.
// It fails with ErrRefused while a job runs.
func (c *Client) Restore(ctx context.Context, backup []byte) error {
	ctx, cancel := context.WithTimeout(ctx, c.leader.options.Patience+firstTimeout)
	defer cancel()
	for {
		if err := c.sendBackup(ctx, backup); status.Code(err) != codes.Unavailable {
			return err
		}
		wire.Sleep(ctx, longestPause)
	}
}

func (c *Client) sendBackup(ctx context.Context, backup []byte) error {
	stream, err := c.cluster.Restore(ctx)
	if err != nil {
		return err
	}
	for piece := range slices.Chunk(backup, wire.MaxRequest/2) {
		if err = stream.Send(&pb.RestoreRequest{Data: piece}); err != nil {
			break
		}
	}
	if err == nil || errors.Is(err, io.EOF) { // after EOF the reply holds the reason
		_, err = stream.CloseAndRecv()
	}
	if err != nil {
		return replyError{status.Convert(err)}
	}
	return nil
}
