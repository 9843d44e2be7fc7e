package run

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/waypost/waypost/internal/usersock"
	"github.com/waypost/waypost/storage"
)

// writerAddress is where the attached agent that holds an output listens for the script's next run.
func writerAddress(out string) *net.UnixAddr {
	sum := sha256.Sum256([]byte(out))
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("%swaypost-writer-%d-%x", usersock.Dir(), os.Geteuid(), sum[:8])}
}

// stallSuccessors makes an agent that comes for out after a rank here has ended wait for the last
// save, instead of finding the output busy. It lasts until release.
func (d *door) stallSuccessors(out string) (release func()) {
	listener, err := net.ListenUnix("unix", writerAddress(out))
	if err != nil {
		return func() {}
	}
	go func() {
		var stalled []*net.UnixConn
		for {
			conn, err := listener.AcceptUnix()
			if err != nil {
				break
			}
			if usersock.SameUser(conn) == nil && d.lostClient() {
				stalled = append(stalled, conn)
			} else {
				conn.Close()
			}
		}
		for _, conn := range stalled {
			conn.Close()
		}
	}()
	return func() { listener.Close() }
}

// lostClient asks the kernel, which knows of a client's death before its last messages are read.
func (d *door) lostClient() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.clients, func(c *client) (lost bool) {
		if c == nil {
			return false
		}
		raw, err := c.conn.Socket().SyscallConn()
		return err != nil || raw.Control(func(fd uintptr) {
			polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
			_, _ = unix.Poll(polled, 0)
			lost = polled[0].Revents&unix.POLLHUP != 0
		}) != nil || lost
	})
}

// awaitPredecessor waits for an agent that is finishing in out. If that fails, the output's lock decides.
func awaitPredecessor(ctx context.Context, out string) {
	store, err := storage.Open(ctx, out)
	if err != nil {
		return
	}
	defer store.Close()
	conn, err := net.DialUnix("unix", nil, writerAddress(store.URL("")))
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if usersock.SameUser(conn) == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
}
