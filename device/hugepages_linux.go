package device

import "golang.org/x/sys/unix"

// adviseHugePages is a hint: a kernel without huge pages refuses it, harmlessly.
func adviseHugePages(b []byte) { _ = unix.Madvise(b, unix.MADV_HUGEPAGE) }
