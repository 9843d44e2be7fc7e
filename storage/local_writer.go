package storage

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"syscall"
	"unsafe"

	"github.com/waypost/waypost/internal/hostmem"
)

// Alignment is the unit of direct I/O, in memory and in the file.
const Alignment = 4096

const (
	stageSize = 4 << 20 // of each of a writer's two buffers
	minDirect = 1 << 20 // below this, a write of its own costs more than a copy
)

// AlignedBuffer returns n bytes whose address is a multiple of Alignment.
func AlignedBuffer(n int) []byte {
	buffer := make([]byte, n+Alignment)
	skip := -misalignment(buffer) & (Alignment - 1)
	return buffer[skip : skip+n : skip+n]
}

func misalignment(p []byte) int {
	return int(uintptr(unsafe.Pointer(unsafe.SliceData(p))) % Alignment)
}

// stages keeps buffers between files. On huge pages, a direct write of one is a single piece to the
// device, and about a tenth faster.
var stages = make(chan []byte, 8)

func newStage() ([]byte, error) {
	select {
	case stage := <-stages:
		return stage, nil
	default:
		return hostmem.Map(stageSize)
	}
}

func freeStage(stage []byte) {
	select {
	case stages <- stage[:stageSize]:
	default:
		hostmem.Unmap(stage[:stageSize])
	}
}

// localWriter writes whole blocks directly, from the caller's memory where it is aligned and
// otherwise from one buffer while the other fills. The head and the last partial block go through
// the page cache at Commit.
type localWriter struct {
	file   newFile
	layout Layout
	offset int64  // of stage in the file; a multiple of Alignment
	stage  []byte // accepted and not yet written
	spare  []byte // being written in the background
	flight sync.WaitGroup
	// failure is the first error. The background write sets it, so read it only after flight.Wait.
	failure  error
	started  bool
	reserved bool
	closed   bool
}

func (s *local) Create(ctx context.Context, name string, layout Layout) (_ Writer, err error) {
	defer annotate(&err, "create", s.URL(name))
	path, err := s.path(ctx, name)
	if err != nil {
		return nil, err
	}
	stage, err := newStage()
	if err != nil {
		return nil, err
	}
	file, err := s.create(ctx, path)
	if err != nil {
		freeStage(stage)
		return nil, err
	}
	w := &localWriter{file: file, layout: layout, offset: int64(layout.Head &^ (Alignment - 1))}
	w.stage = stage[:layout.Head%Alignment]
	clear(w.stage)
	return w, nil
}

func (w *localWriter) Write(p []byte) (n int, err error) {
	defer annotate(&err, "write", w.file.Name())
	if w.closed {
		return 0, fs.ErrClosed
	}
	for n < len(p) {
		if err := context.Cause(w.file.ctx); err != nil {
			return n, err
		}
		taken, err := w.take(p[n:])
		if err != nil {
			return n, err
		}
		n += taken
	}
	return n, nil
}

// take accepts some of p.
func (w *localWriter) take(p []byte) (int, error) {
	if len(p) < minDirect || misalignment(p) != len(w.stage)%Alignment {
		n := min(len(p), stageSize-len(w.stage))
		if w.stage = append(w.stage, p[:n]...); len(w.stage) < stageSize {
			return n, nil
		}
		return n, w.flush()
	}
	fill := -len(w.stage) & (Alignment - 1)
	w.stage = append(w.stage, p[:fill]...)
	if err := w.flush(); err != nil {
		return 0, err
	}
	// Large enough to keep a disk's queue full, small enough to notice a cancellation soon.
	blocks := p[fill:][:min((len(p)-fill)&^(Alignment-1), 64<<20)]
	err := w.writeBlocks(blocks, w.offset)
	w.offset += int64(len(blocks))
	if w.flight.Wait(); w.failure == nil {
		w.failure = err
	}
	return fill + len(blocks), w.failure
}

// flush starts writing the stage, which holds whole blocks.
func (w *localWriter) flush() error {
	if w.flight.Wait(); w.failure != nil {
		return w.failure
	}
	if !w.started {
		w.started = true
		// Both only add speed. A file system that has neither still takes the writes.
		_ = setDirect(w.file.File, true)
		w.reserved = w.layout.Size > 0
		if w.reserved {
			_ = reserve(w.file.File, w.layout.Size)
		}
	}
	if len(w.stage) == 0 {
		return nil
	}
	if w.spare == nil {
		if w.spare, w.failure = newStage(); w.failure != nil {
			return w.failure
		}
	}
	blocks, offset := w.stage, w.offset
	w.stage, w.spare, w.offset = w.spare[:0], blocks, offset+int64(len(blocks))
	w.flight.Go(func() { w.failure = w.writeBlocks(blocks, offset) })
	return nil
}

func (w *localWriter) writeBlocks(blocks []byte, offset int64) error {
	err := w.file.writeAt(blocks, offset)
	// The device wants larger blocks, or this memory cannot be pinned.
	if (errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EFAULT)) && setDirect(w.file.File, false) == nil {
		err = w.file.writeAt(blocks, offset)
	}
	return err
}

func (w *localWriter) Commit(head []byte) (err error) {
	defer annotate(&err, "write", w.file.Name())
	if w.closed {
		return fs.ErrClosed
	}
	if err := w.finish(head); err != nil {
		w.Abort()
		return err
	}
	w.release()
	return nil
}

func (w *localWriter) finish(head []byte) error {
	if err := checkHead(head, w.layout); err != nil {
		return err
	}
	if w.flight.Wait(); w.failure != nil {
		return w.failure
	}
	if err := context.Cause(w.file.ctx); err != nil {
		return err
	}
	end, tail := w.offset+int64(len(w.stage)), w.stage
	if w.started {
		whole := len(tail) &^ (Alignment - 1)
		if err := w.writeBlocks(tail[:whole], w.offset); err != nil {
			return err
		}
		tail = tail[whole:]
		if err := setDirect(w.file.File, false); err != nil {
			return err
		}
	}
	if err := w.file.writeAt(tail, end-int64(len(tail))); err != nil {
		return err
	}
	if err := w.file.writeAt(head, 0); err != nil {
		return err
	}
	if w.reserved && end < w.layout.Size {
		if err := w.file.Truncate(end); err != nil {
			return err
		}
	}
	if err := w.file.seal(); err != nil {
		return err
	}
	return w.file.store.syncDirs(w.file.ctx, w.file.Name())
}

func checkHead(head []byte, layout Layout) error {
	if len(head) != layout.Head {
		return fmt.Errorf("the head has %d bytes, but %d were announced", len(head), layout.Head)
	}
	return nil
}

func (w *localWriter) Abort() {
	if !w.closed {
		w.release()
		w.file.discard()
	}
}

func (w *localWriter) release() {
	w.flight.Wait()
	for _, buffer := range [][]byte{w.stage, w.spare} {
		if buffer != nil {
			freeStage(buffer)
		}
	}
	w.stage, w.spare, w.closed = nil, nil, true
}
