package storage

import (
	"os"
	"unsafe"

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

// uncached reports whether a range of a file is known not to be in the page cache, going by its end.
func uncached(file *os.File, offset int64, size int) bool {
	page := os.Getpagesize()
	offset, size = offset+int64(size-min(size, 16*page)), min(size, 16*page)
	mapped, err := unix.Mmap(int(file.Fd()), offset-offset%int64(page), size, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(mapped) }()
	pages, resident := make([]byte, (size+page-1)/page), 0
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(size), uintptr(unsafe.Pointer(&pages[0])))
	for _, state := range pages {
		resident += int(state & 1)
	}
	return errno == 0 && 2*resident < len(pages)
}

// reserve allocates a file's blocks ahead, which spares each direct write a journal entry.
func reserve(file *os.File, size int64) error { return unix.Fallocate(int(file.Fd()), 0, 0, size) }

func renameExclusive(from, to string) error {
	return unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
}

func reflink(from, to *os.File) error { return unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) }
