// Package stage holds the copy of a state that an asynchronous save writes from.
package stage

import (
	"context"
	"fmt"
	"runtime"

	"github.com/waypost/waypost/checkpoint/internal/parallel"
	"github.com/waypost/waypost/checkpoint/internal/plan"
	"github.com/waypost/waypost/internal/hostmem"
)

// pieceSize is the work that a goroutine takes at a time. It divides what a writer asks of a Source.
const pieceSize = 4 << 20

// Buffer is memory that is mapped once and used by save after save: touching fresh pages costs
// several times as much as the copy. It is outside Go's heap, which would reserve as much again.
type Buffer struct {
	memory      []byte
	untouched   []byte // for Warm
	stopWarming func()
}

func sizeOf(files []plan.File) int {
	size := 0
	for _, file := range files {
		for _, item := range file.Items {
			size += len(item.Data)
		}
	}
	return size
}

// reserve makes the buffer large enough for files. Its pages are faulted in by their first use.
func (b *Buffer) reserve(files []plan.File) (err error) {
	b.settle()
	size := sizeOf(files)
	if size <= len(b.memory) {
		return nil
	}
	b.Free()
	// The slack lets a state grow a little, and costs nothing until it is touched.
	size += size / 16
	if b.memory, err = hostmem.Map(size); err != nil {
		return fmt.Errorf("map %d bytes for a copy of the state: %w", size, err)
	}
	return nil
}

// Free returns the memory to the system.
func (b *Buffer) Free() {
	if b.settle(); b.memory != nil {
		hostmem.Unmap(b.memory)
		b.memory = nil
	}
}

type move struct{ dst, src []byte }

// Fill copies the files' data into the buffer, and points the items at it.
func (b *Buffer) Fill(ctx context.Context, files []plan.File) error {
	if err := b.reserve(files); err != nil {
		return err
	}
	var moves []move
	starts, at, pending := []int{0}, 0, 0
	for _, file := range files {
		for i := range file.Items {
			src := file.Items[i].Data
			file.Items[i].Data = b.memory[at : at+len(src)]
			for len(src) > 0 {
				n := min(len(src), pieceSize)
				moves, src, at = append(moves, move{b.memory[at : at+n], src[:n]}), src[n:], at+n
				if pending += n; pending >= pieceSize {
					starts, pending = append(starts, len(moves)), 0
				}
			}
		}
	}
	starts = append(starts, len(moves))
	return parallel.Each(ctx, runtime.GOMAXPROCS(0), len(starts)-1, func(_ context.Context, i int) error {
		for _, m := range moves[starts[i]:starts[i+1]] {
			copyUncached(m.dst, m.src)
		}
		return nil
	})
}
