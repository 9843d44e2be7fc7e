package wire

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"

	"github.com/waypost/waypost/internal/usersock"
)

// scopeEnv names the variable that keeps groups of one user's embedded coordinators apart:
// a process finds only those started with the same value.
const scopeEnv = "WAYPOST_SCOPE"

// IsLocal reports whether address is a unix socket.
func IsLocal(address string) bool {
	return strings.HasPrefix(address, "@") || strings.HasPrefix(address, "/")
}

// localPrefix starts the name of each socket of this user and scope.
func localPrefix() string {
	scope := sha256.Sum256([]byte(os.Getenv(scopeEnv)))
	return fmt.Sprintf("%swaypost-%d-%x-", usersock.Dir(), os.Geteuid(), scope[:4])
}

// ListenLocal opens a new socket that ListLocal finds. Check each connection with usersock.SameUser.
func ListenLocal() (net.Listener, error) {
	return net.Listen("unix", localPrefix()+strings.ToLower(rand.Text()[:10]))
}

// DialLocal connects to a socket, provided that this user opened it.
func DialLocal(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
	if err != nil {
		return nil, err
	}
	if err := usersock.SameUser(conn.(*net.UnixConn)); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// CheckLocal fails if DialLocal can never succeed.
func CheckLocal(address string) error {
	conn, err := DialLocal(context.Background(), address)
	if errors.Is(err, syscall.EAGAIN) { // the backlog is full
		return nil
	}
	if err != nil {
		return err
	}
	return conn.Close()
}
