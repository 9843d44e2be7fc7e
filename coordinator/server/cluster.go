package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/state"
	"github.com/waypost/waypost/coordinator/internal/wire"
)

type clusterService struct {
	pb.UnimplementedClusterServiceServer
	s *Server
}

func (c clusterService) Ping(ctx context.Context, _ *pb.PingRequest) (*pb.PingResponse, error) {
	err := c.s.read(ctx, func(*state.Machine) {})
	return &pb.PingResponse{Time: timestamppb.Now()}, err
}

func (c clusterService) GetCluster(ctx context.Context, _ *pb.GetClusterRequest) (*pb.GetClusterResponse, error) {
	if _, err := c.Ping(ctx, nil); err != nil {
		return nil, err
	}
	response := &pb.GetClusterResponse{Term: c.s.raft.CurrentTerm(), AppliedIndex: c.s.raft.AppliedIndex()}
	var probes sync.WaitGroup
	for _, node := range c.s.raft.GetConfiguration().Configuration().Servers {
		member := &pb.Member{Address: string(node.Address), Leader: c.s.local != "" || string(node.Address) == c.s.address}
		response.Members = append(response.Members, member)
		probes.Go(func() { member.Reachable = member.Leader || c.reach(ctx, member.Address) == nil })
	}
	probes.Wait()
	return response, nil
}

func (c clusterService) reach(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	conn, err := c.s.port.dialPeer(ctx, address)
	if err == nil {
		conn.Close()
	}
	return err
}

// changeable fails unless this node leads a cluster of its own.
func (c clusterService) changeable() error {
	if c.s.local != "" {
		return status.Error(codes.InvalidArgument, "this coordinator is embedded in a job: start a cluster with `waypost coordinator start`")
	}
	_, err := c.s.leading()
	return err
}

func (c clusterService) AddMember(ctx context.Context, request *pb.AddMemberRequest) (*pb.AddMemberResponse, error) {
	if err := c.changeable(); err != nil {
		return nil, err
	}
	err := checkAddress(request.Address)
	if err == nil {
		err = c.reach(ctx, request.Address) // a voter that is not there could cost the quorum
	}
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "the leader cannot reach a node at %s: %v", request.Address, err)
	}
	future := c.s.raft.AddVoter(raft.ServerID(request.Address), raft.ServerAddress(request.Address), 0, peerTimeout)
	return &pb.AddMemberResponse{}, await(ctx, future)
}

func (c clusterService) RemoveMember(ctx context.Context, request *pb.RemoveMemberRequest) (*pb.RemoveMemberResponse, error) {
	if err := c.changeable(); err != nil {
		return nil, err
	}
	cluster, err := c.GetCluster(ctx, nil)
	if err != nil {
		return nil, err
	}
	left := slices.DeleteFunc(cluster.Members, func(m *pb.Member) bool { return m.Address == request.Address })
	reachable := slices.DeleteFunc(slices.Clone(left), func(m *pb.Member) bool { return !m.Reachable })
	if len(reachable) <= len(left)/2 {
		return nil, status.Errorf(codes.AlreadyExists, "removing %s would leave no quorum: %d of %d members reachable", request.Address, len(reachable), len(left))
	}
	return &pb.RemoveMemberResponse{}, await(ctx, c.s.raft.RemoveServer(raft.ServerID(request.Address), 0, peerTimeout))
}

func (c clusterService) Snapshot(ctx context.Context, _ *pb.SnapshotRequest) (*pb.SnapshotResponse, error) {
	if _, err := c.s.leading(); err != nil {
		return nil, err
	}
	// Raft takes no snapshot until the state machine has seen an entry after the last change of members.
	if err := await(ctx, c.s.raft.Barrier(peerTimeout)); err != nil {
		return nil, err
	}
	return &pb.SnapshotResponse{}, await(ctx, c.s.raft.Snapshot())
}

func (c clusterService) Backup(ctx context.Context, _ *pb.BackupRequest) (*pb.BackupResponse, error) {
	var encode snapshot
	if err := c.s.read(ctx, func(m *state.Machine) { encode = m.Freeze() }); err != nil {
		return nil, err
	}
	data, err := encode()
	return &pb.BackupResponse{Data: data}, err
}

func (c clusterService) Restore(stream grpc.ClientStreamingServer[pb.RestoreRequest, pb.RestoreResponse]) error {
	if err := c.changeable(); err != nil {
		return err
	}
	var data []byte
	for {
		piece, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if data = append(data, piece.Data...); len(data) > wire.MaxResponse {
			return status.Errorf(codes.InvalidArgument, "the backup has over %d MiB, the limit", wire.MaxResponse>>20)
		}
	}
	restored, err := state.Decode(data)
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	running := 0
	if err := c.s.read(stream.Context(), func(m *state.Machine) {
		running = m.Running()
		restored.Succeed(m, timestamppb.Now())
	}); err != nil {
		return err
	}
	if running > 0 {
		return status.Errorf(codes.AlreadyExists, "a restore would drop the running jobs (%d): stop them first", running)
	}
	if data, err = restored.Encode(); err != nil {
		return err
	}
	meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Size: int64(len(data))}
	if err := c.s.raft.Restore(meta, bytes.NewReader(data), peerTimeout); err != nil {
		return unavailable(err)
	}
	return stream.SendAndClose(&pb.RestoreResponse{})
}
