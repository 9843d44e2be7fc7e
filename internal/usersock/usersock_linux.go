package usersock

import "golang.org/x/sys/unix"

// Dir is the abstract namespace, where a name ends with its process.
func Dir() string { return "@" }

func peerUID(fd int) (int, error) {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(peer.Uid), nil
}
