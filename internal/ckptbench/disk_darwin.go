package ckptbench

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func createDirect(name string, _ int64) (*os.File, error) {
	file, err := os.Create(name)
	if err == nil {
		_, err = unix.FcntlInt(file.Fd(), unix.F_NOCACHE, 1)
	}
	return file, err
}

func evict(file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	return errors.Join(unix.Msync(mapped, unix.MS_INVALIDATE), unix.Munmap(mapped))
}
