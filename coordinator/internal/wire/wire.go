// Package wire holds what the coordinator's client and server agree on beyond the .proto file.
package wire

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/waypost/waypost/internal/auth"
)

const (
	// LeaderTrailer is where a node that does not lead names the one that does.
	LeaderTrailer = "waypost-leader"
	// Hold is the longest that the server keeps a call waiting for a change.
	Hold = 500 * time.Millisecond

	// MaxRequest and MaxResponse limit the bytes of a message.
	MaxRequest  = 1 << 20
	MaxResponse = 256 << 20
	// MaxURL limits the bytes of an output or a checkpoint's URL.
	MaxURL = 4096
	// MaxLogLine limits the bytes of a log line, and MaxLogLines the lines kept of a job.
	MaxLogLine  = 2048
	MaxLogLines = 1000

	// MaxReplies limits the bytes of all hosts' replies to one question.
	MaxReplies = 128 << 20
	// ShowPrefix starts the topics that the read-only credential may ask.
	ShowPrefix = "show/"

	// GRPC and Raft share a node's port, and TLS negotiates one of these protocols.
	GRPC = "h2"
	Raft = "waypost-raft/1"
)

// DialFunc opens a TCP connection.
type DialFunc func(ctx context.Context, address string) (net.Conn, error)

// DialTLS connects to a holder of the secret. A nil dial is the system's.
func DialTLS(ctx context.Context, dial DialFunc, address string, secret *auth.Secret, protocol string) (net.Conn, error) {
	if dial == nil {
		dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	raw, err := dial(ctx, address)
	if err != nil {
		return nil, err
	}
	config := secret.Client()
	config.NextProtos = []string{protocol}
	conn := tls.Client(raw, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		raw.Close()
		return nil, err
	}
	return conn, nil
}

// Text makes any string fit a protobuf string field of at most limit bytes.
func Text(text string, limit int) string {
	text = strings.ToValidUTF8(text, "?")
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-3], "") + "..."
}

// List joins names for a message, and counts those past the first few.
func List(names []string) string {
	const shown = 8
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// Sleep returns after d, or when ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
