package storage

import (
	"errors"
	"io"
	"os"
	"syscall"
)

// Direct returns a way to read a range of r's file past the page cache, or nil if the file is not on
// a disk or the range is in the cache already. For bytes that are needed once it is faster, and it
// pushes nothing out of memory. Addresses, offsets and lengths should be multiples of [Alignment].
// It works until r is closed.
func Direct(r Reader, offset int64, size int) io.ReaderAt {
	local, ok := r.(*localReader)
	if !ok || !uncached(local.file, offset, size) {
		return nil
	}
	local.once.Do(func() {
		file, err := os.OpenFile(local.file.Name(), os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return
		}
		first, err1 := local.file.Stat()
		second, err2 := file.Stat()
		if errors.Join(err1, err2) != nil || !os.SameFile(first, second) || setDirect(file, true) != nil {
			_ = file.Close()
			return
		}
		local.direct = file
	})
	if local.direct == nil {
		return nil
	}
	return directReader{local}
}

type directReader struct{ *localReader }

func (r directReader) ReadAt(p []byte, offset int64) (int, error) {
	n, err := r.readAt(r.direct, p, offset)
	if errors.Is(err, syscall.EINVAL) { // the device wants larger blocks, or the file has ended within one
		more, err := r.readAt(r.file, p[n:], offset+int64(n))
		return n + more, err
	}
	return n, err
}
