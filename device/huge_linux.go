package device

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/waypost/waypost/internal/shm"
)

// preferHugePages makes x cheaper to touch and to sweep, where the kernel agrees.
func preferHugePages(x []float32) {
	bytes := shm.Bytes(x)
	if skip := int(-uintptr(unsafe.Pointer(unsafe.SliceData(x))) % uintptr(os.Getpagesize())); skip < len(bytes) {
		_ = unix.Madvise(bytes[skip:], unix.MADV_HUGEPAGE)
	}
}
