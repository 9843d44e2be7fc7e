package usersock

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Dir is the user's temporary folder. A killed process leaves its socket's name there.
func Dir() string { return filepath.Clean(os.TempDir()) + "/" }

func peerUID(fd int) (int, error) {
	peer, err := unix.GetsockoptXucred(fd, unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(peer.Uid), nil
}
