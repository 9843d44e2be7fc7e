package ckptbench

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func openDirect(name string, flags int, _ int64) (*os.File, error) {
	file, err := os.OpenFile(name, flags, 0o666)
	if err == nil {
		_, err = unix.FcntlInt(file.Fd(), unix.F_NOCACHE, 1)
	}
	return file, err
}

func evict(file *os.File) error {
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	return errors.Join(unix.Msync(mapped, unix.MS_INVALIDATE), unix.Munmap(mapped))
}
