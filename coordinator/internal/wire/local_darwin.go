package wire

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// socketDir is the user's temporary folder. A killed process leaves its socket's name there.
func socketDir() string { return filepath.Clean(os.TempDir()) + "/" }

// ListLocal returns the addresses that ListenLocal has opened for this user and scope.
func ListLocal() ([]string, error) { return filepath.Glob(localPrefix() + "*") }

func peerUID(fd int) (int, error) {
	peer, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(peer.Uid), nil
}
