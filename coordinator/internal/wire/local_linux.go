package wire

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// socketDir is the abstract namespace, where a name ends with its process.
func socketDir() string { return "@" }

// ListLocal returns the addresses that ListenLocal has opened for this user and scope.
func ListLocal() ([]string, error) {
	table, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return nil, err
	}
	prefix := localPrefix()
	addresses := slices.DeleteFunc(strings.Fields(string(table)), func(field string) bool { return !strings.HasPrefix(field, prefix) })
	slices.Sort(addresses)
	return slices.Compact(addresses), nil
}

func peerUID(fd int) (int, error) {
	peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(peer.Uid), nil
}
