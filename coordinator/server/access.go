package server

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/wire"
	"github.com/waypost/waypost/internal/usersock"
)

// forReaders is all that the read-only credential may call, beside health and reflection.
var forReaders = map[string]bool{
	pb.JobService_ListJobs_FullMethodName:        true,
	pb.JobService_GetJob_FullMethodName:          true,
	pb.JobService_GetLogs_FullMethodName:         true,
	pb.JobService_ListCheckpoints_FullMethodName: true,
	pb.JobService_Ask_FullMethodName:             true, // for some topics
	pb.ClusterService_Ping_FullMethodName:        true,
	pb.ClusterService_GetCluster_FullMethodName:  true,
}

var errReadOnly = status.Error(codes.PermissionDenied, "the read-only credential cannot do this: use the full secret")

func mayChange(ctx context.Context) bool {
	caller, ok := peer.FromContext(ctx)
	return ok && caller.AuthInfo == access(true)
}

func authorize(ctx context.Context, method string) error {
	if mayChange(ctx) || forReaders[method] || strings.HasPrefix(method, "/grpc.health.") || strings.HasPrefix(method, "/grpc.reflection.") {
		return nil
	}
	return errReadOnly
}

// guardCall checks the caller's rights and, where this node cannot answer, points to the leader.
func (s *Server) guardCall(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if err := authorize(ctx, info.FullMethod); err != nil {
		return nil, err
	}
	response, err := handler(ctx, request)
	if status.Code(err) == codes.Unavailable {
		if leader, _ := s.raft.LeaderWithID(); leader != "" && leader != embeddedID && string(leader) != s.address {
			_ = grpc.SetTrailer(ctx, metadata.Pairs(wire.LeaderTrailer, string(leader))) // only a hint
		}
	}
	return response, err
}

func (s *Server) guardStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if err := authorize(stream.Context(), info.FullMethod); err != nil {
		return err
	}
	return handler(service, stream)
}

// access tells whether a connection may change anything.
type access bool

func (access) AuthType() string { return "waypost" }

// peerCredentials tell gRPC who is calling: this user on the local socket, or whom the port has admitted.
type peerCredentials struct{ port *port }

func (c peerCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if local, ok := conn.(*net.UnixConn); ok {
		return conn, access(true), usersock.SameUser(local)
	}
	return conn, access(c.port.secret.IsMember(conn.(*tls.Conn).ConnectionState())), nil
}

func (peerCredentials) ClientHandshake(context.Context, string, net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return nil, nil, errors.ErrUnsupported
}

func (peerCredentials) Info() credentials.ProtocolInfo {
	return credentials.ProtocolInfo{SecurityProtocol: "waypost"}
}

func (c peerCredentials) Clone() credentials.TransportCredentials { return c }
func (peerCredentials) OverrideServerName(string) error           { return nil }
