// Package usersock keeps Unix sockets among the processes of one user.
package usersock

import (
	"errors"
	"fmt"
	"net"
	"os"
)

// SameUser fails unless the process at the other end runs as this one's user.
func SameUser(conn *net.UnixConn) error { return peerIs(conn, os.Geteuid()) }

func peerIs(conn *net.UnixConn, want int) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var uid int
	var peerErr error
	err = raw.Control(func(fd uintptr) { uid, peerErr = peerUID(int(fd)) })
	if err = errors.Join(err, peerErr); err != nil {
		return fmt.Errorf("identify the socket's peer: %w", err)
	}
	if uid != want {
		return fmt.Errorf("the socket's peer is user %d, not %d", uid, want)
	}
	return nil
}
