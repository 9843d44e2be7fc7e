package ckptbench

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func openDirect(name string, flags int, size int64) (*os.File, error) {
	file, err := os.OpenFile(name, flags|unix.O_DIRECT, 0o666)
	if errors.Is(err, unix.EINVAL) { // the file system has no direct I/O
		file, err = os.OpenFile(name, flags, 0o666)
	}
	if err == nil && flags&os.O_CREATE != 0 {
		_ = unix.Fallocate(int(file.Fd()), 0, 0, size) // only adds speed
	}
	return file, err
}

func evict(file *os.File) error { return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) }
