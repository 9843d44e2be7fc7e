package park

import (
	"math"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const futexWait, futexWake = 0, 1

// While sleeps while the word, which may be in shared memory, has the value. It returns after the
// limit, and may return sooner for no reason.
func While(word *atomic.Uint32, value uint32, limit time.Duration) {
	timeout := unix.NsecToTimespec(int64(limit))
	futex(word, value, &timeout)
}

// WakeAll wakes those who sleep on the word.
func WakeAll(word *atomic.Uint32) {
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWake, math.MaxInt32)
}

// Poll sleeps until one of the descriptors is ready. It returns after the limit, and may return
// sooner for no reason.
func Poll(fds []unix.PollFd, limit time.Duration) {
	timeout := unix.NsecToTimespec(int64(limit))
	ppoll(unsafe.SliceData(fds), len(fds), &timeout)
}

// Yield offers the core to another thread that is ready to run.
func Yield() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

//go:nosplit
//go:norace
func futex(word *atomic.Uint32, value uint32, timeout *unix.Timespec) {
	entersyscallblock()
	_, _, _ = syscall.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, uintptr(value), uintptr(unsafe.Pointer(timeout)), 0, 0)
	exitsyscall()
}

//go:nosplit
//go:norace
func ppoll(fds *unix.PollFd, n int, timeout *unix.Timespec) {
	entersyscallblock()
	_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(fds)), uintptr(n), uintptr(unsafe.Pointer(timeout)), 0, 0, 0)
	exitsyscall()
}

// The runtime keeps these two linkable for other packages: see go.dev/issue/67401.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
