package storage

import (
	"os"

	"golang.org/x/sys/unix"
)

func setDirect(file *os.File, on bool) error {
	flags := 0
	if on {
		flags = unix.O_DIRECT
	}
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETFL, flags)
	return err
}

// reserve allocates a file's blocks ahead, which spares each direct write a journal entry.
func reserve(file *os.File, size int64) error { return unix.Fallocate(int(file.Fd()), 0, 0, size) }

func renameExclusive(from, to string) error {
	return unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
}

func reflink(from, to *os.File) error { return unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) }
