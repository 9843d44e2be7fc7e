// Package shm shares memory between the processes of one host.
//
// A segment has no name in any file system. It reaches another process as an open file, and the
// kernel frees it when its last user closes it or dies.
package shm

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Segment is one mapping of shared memory. It starts on a page boundary.
type Segment struct {
	file *os.File
	data []byte
}

// New makes a zeroed segment. The name only labels it in diagnostics.
func New(name string, size int) (*Segment, error) {
	if size < 0 {
		return nil, fmt.Errorf("shared memory %s: size %d is negative", name, size)
	}
	file, err := create(name, size)
	if err != nil {
		return nil, fmt.Errorf("create %d bytes of shared memory for %s: %w", size, name, err)
	}
	return Map(file)
}

// Map maps the File of a segment. It takes the file over, and closes it on failure too.
func Map(file *os.File) (*Segment, error) {
	segment := &Segment{file: file}
	info, err := file.Stat()
	if err == nil && info.Size() > 0 {
		segment.data, err = unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("map shared memory %s: %w", file.Name(), err)
	}
	return segment, nil
}

// Bytes returns the memory, which is valid until Close.
func (s *Segment) Bytes() []byte { return s.data }

// File returns the file to pass to another process. It stays the segment's own.
func (s *Segment) File() *os.File { return s.file }

// Prefault backs n bytes from offset with pages now, so that their first use is fast. It changes
// no value, and is safe while others use the memory.
func (s *Segment) Prefault(offset, n int) {
	if n == 0 {
		return
	}
	page := os.Getpagesize()
	pages := s.data[offset/page*page : offset+n]
	if populate(pages) {
		return
	}
	for i := 0; i < len(pages); i += page {
		(*atomic.Uint32)(unsafe.Pointer(&pages[i])).Add(0)
	}
}

// Close unmaps the memory and closes the file. Further calls do nothing.
func (s *Segment) Close() error {
	if s.file == nil {
		return nil
	}
	var err error
	if s.data != nil {
		err = unix.Munmap(s.data)
	}
	err = errors.Join(err, s.file.Close())
	s.file, s.data = nil, nil
	return err
}

// Hold marks a key as held until this process ends or closes any descriptor of the segment's file.
func (s *Segment) Hold(key int) error {
	return unix.FcntlFlock(s.file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: int64(key), Len: 1})
}

// HeldElsewhere reports whether another live process holds the key.
func (s *Segment) HeldElsewhere(key int) (bool, error) {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(key), Len: 1}
	err := unix.FcntlFlock(s.file.Fd(), unix.F_GETLK, &lock)
	return lock.Type != unix.F_UNLCK, err
}

// Slice views b as values of T, which must hold no pointers. b must be aligned for T.
func Slice[T any](b []byte) []T {
	var zero T
	if len(b) < int(unsafe.Sizeof(zero)) {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&b[0])), len(b)/int(unsafe.Sizeof(zero)))
}

// Bytes views values as the bytes that hold them.
func Bytes[T any](values []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(zero)))
}
