package park

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// While polls the word, because macOS offers no futex without cgo.
func While(word *atomic.Uint32, value uint32, limit time.Duration) {
	napUntil(limit, func() bool { return word.Load() != value })
}

// WakeAll has nothing to do, since sleepers poll.
func WakeAll(*atomic.Uint32) {}

// Poll sleeps until one of the descriptors is ready, or the limit passes.
func Poll(fds []unix.PollFd, limit time.Duration) {
	napUntil(limit, func() bool {
		ready, _ := unix.Poll(fds, 0)
		return ready != 0
	})
}

// Yield offers the core to other work that is ready to run.
func Yield() { runtime.Gosched() }

// napUntil naps for an eighth of the time waited so far, which bounds both lateness and work.
func napUntil(limit time.Duration, done func() bool) {
	start := time.Now()
	for waited := time.Duration(0); waited < limit && !done(); waited = time.Since(start) {
		time.Sleep(20*time.Microsecond + waited/8)
	}
}
