package storage

import (
	"os"

	"golang.org/x/sys/unix"
)

func setDirect(file *os.File, on bool) error {
	value := 0
	if on {
		value = 1
	}
	_, err := unix.FcntlInt(file.Fd(), unix.F_NOCACHE, value)
	return err
}

// uncached never knows, so reads go through the cache.
func uncached(*os.File, int64, int) bool { return false }

// reserve does nothing: APFS places blocks as they are written.
func reserve(*os.File, int64) error { return nil }

func renameExclusive(from, to string) error { return unix.RenamexNp(from, to, unix.RENAME_EXCL) }

// reflink replaces the empty file to, since APFS clones only to a new name. A clone shares
// blocks that are durable already, and syncing its folder does the rest.
func reflink(from, to *os.File) error {
	if err := os.Remove(to.Name()); err != nil {
		return err
	}
	return unix.Fclonefileat(int(from.Fd()), unix.AT_FDCWD, to.Name(), 0)
}
