package shm

import (
	"os"

	"golang.org/x/sys/unix"
)

// create uses memfd, since containers have a tiny /dev/shm. The size is sealed: a process that
// shrank the file would crash all the others.
func create(name string, size int) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, err
	}
	if err = unix.Ftruncate(fd, int64(size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

// populate faults pages in with one call, which Linux has had since 5.14.
func populate(pages []byte) bool { return unix.Madvise(pages, unix.MADV_POPULATE_WRITE) == nil }
