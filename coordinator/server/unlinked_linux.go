package server

import (
	"os"

	"golang.org/x/sys/unix"
)

// openUnlinked returns a file with no name, which needs no writable disk.
func openUnlinked(name string, _ int, _ os.FileMode) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}
