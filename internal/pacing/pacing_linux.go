package pacing

import (
	"strings"

	"golang.org/x/sys/unix"
)

// Stop replaces BBR on one socket. BBR spaces packets at the rate it has seen, and a
// collective's short bursts show it too low a rate. Any other congestion control is left alone,
// and so is BBR if the kernel permits no change.
func Stop(fd int) {
	if name, _ := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION); !strings.HasPrefix(name, "bbr") {
		return
	}
	if unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "cubic") != nil {
		_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") // needs no privilege
	}
}
