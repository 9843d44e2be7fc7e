package ckptbench

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func createDirect(name string, size int64) (*os.File, error) {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|unix.O_DIRECT, 0o666)
	if errors.Is(err, unix.EINVAL) { // the file system has no direct I/O
		file, err = os.Create(name)
	}
	if err == nil {
		_ = unix.Fallocate(int(file.Fd()), 0, 0, size) // only adds speed
	}
	return file, err
}

func evict(file *os.File) error { return unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) }
