package history

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/waypost/waypost/storage"
)

const (
	// fullFile is the size from which only a rollback absorbs a file.
	fullFile = 2 << 20
	// smallFile is the size below which every write absorbs one, so that a short job has one file.
	smallFile = 64 << 10
	// maxPending bounds what waits while storage fails. The oldest half goes.
	maxPending = 1 << 18
)

// ErrSuperseded means that a later run writes to the output.
var ErrSuperseded = errors.New("a later run of the job is writing there")

// A Writer collects points and marks. Only Begin and Flush do I/O, and they are for one goroutine.
type Writer struct {
	mu      sync.Mutex
	pending *segment
	writing *segment

	next int64  // the id of the next file
	last *int64 // the highest step stored, if that is known
}

// NewWriter returns a writer that holds nothing.
func NewWriter() *Writer { return &Writer{pending: emptySegment(), writing: emptySegment()} }

// Add records a step, in place of that step and all later ones.
func (w *Writer) Add(p Point) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.pending.points) >= maxPending {
		w.pending.points = slices.Delete(w.pending.points, 0, maxPending/2)
	}
	w.pending.add(p)
}

// Rewind drops the steps after the one that the job goes on from.
func (w *Writer) Rewind(step int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending.cut(min(step, math.MaxInt64-1) + 1)
}

// Mark records something that happened.
func (w *Writer) Mark(m Mark) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.pending.marks) >= maxPending {
		w.pending.marks = slices.Delete(w.pending.marks, 0, maxPending/2)
	}
	w.pending.marks = append(w.pending.marks, m)
}

// unwritten returns a copy of all that may not be in storage yet.
func (w *Writer) unwritten() *segment {
	s := emptySegment()
	if w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		s.apply(w.writing)
		s.apply(w.pending)
	}
	return s
}

// Begin puts this writer after all that have written to the output. Flush calls it if need be.
func (w *Writer) Begin(ctx context.Context, store storage.Store) error {
	if w.next > 0 {
		return nil
	}
	files, _, err := list(ctx, store)
	if err != nil {
		return err
	}
	if w.next = termSize; len(files) > 0 {
		w.next += files[len(files)-1].id / termSize * termSize
	}
	return nil
}

// Flush stores what has been collected. After an error it stays, for the next call.
func (w *Writer) Flush(ctx context.Context, store storage.Store) error {
	w.mu.Lock()
	w.writing.apply(w.pending)
	w.pending = emptySegment()
	w.writing.points = w.writing.points[max(0, len(w.writing.points)-maxPending):]
	w.writing.marks = w.writing.marks[max(0, len(w.writing.marks)-maxPending):]
	w.mu.Unlock()
	if w.writing.from == math.MaxInt64 && len(w.writing.marks) == 0 {
		return nil
	}
	if err := w.Begin(ctx, store); err != nil {
		return err
	}
	absorbed, err := w.write(ctx, store, w.writing)
	if err != nil {
		return err
	}
	w.mu.Lock()
	w.writing = emptySegment()
	w.mu.Unlock()
	for _, f := range absorbed {
		err = errors.Join(err, store.Delete(ctx, f.name()))
	}
	return err
}

// write stores s, and returns the files that no longer count.
func (w *Writer) write(ctx context.Context, store storage.Store, s *segment) ([]file, error) {
	files, absorbed, err := list(ctx, store)
	if err != nil {
		return nil, err
	}
	if len(files) > 0 && files[len(files)-1].id >= w.next {
		return nil, ErrSuperseded
	}
	next := file{id: w.next, first: w.next, size: int64(len(s.encode(0)))}
	w.next++                                     // even after an error, the file may exist
	follows := w.last != nil && *w.last < s.from // which saves reading a file only to leave it
	w.last = nil
	for _, f := range slices.Backward(files) {
		large := f.size >= fullFile || f.size > max(smallFile, next.size)
		if large && follows {
			break
		}
		earlier, err := f.read(ctx, store)
		if err != nil {
			return nil, err
		}
		// A file without points may hide one that overlaps.
		if n := len(earlier.points); large && n > 0 && earlier.points[n-1].Step < s.from {
			break
		}
		earlier.apply(s)
		s, absorbed, next.first, next.size = earlier, append(absorbed, f), f.first, next.size+f.size
	}
	if err = store.Put(ctx, next.name(), s.encode(Now())); err == nil && len(s.points) > 0 {
		w.last = new(s.points[len(s.points)-1].Step)
	}
	return absorbed, err
}
