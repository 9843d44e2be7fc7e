package datafile

import (
	"context"
	"fmt"
	"iter"
	"sync"
)

// readAhead is how many windows of a file are taken from their sources at once.
const readAhead = 2

// A chunk is up to chunkSize bytes of an item.
type chunk struct {
	item, offset int
	data         []byte
}

// A window is chunks in a row. Those that come from a Source share its buffer.
type window struct {
	chunks []chunk
	buffer *[]byte
	filled sync.WaitGroup
	err    error
}

// chunks yields the items' bytes in order, each chunk valid until the next. It reads sources ahead,
// so that neither they nor the consumer wait for the other.
func chunks(ctx context.Context, items []Item) iter.Seq2[chunk, error] {
	return func(yield func(chunk, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		var windows [readAhead]window
		defer func() {
			cancel()
			for i := range windows {
				windows[i].release()
			}
		}()
		var next chunk
		for i := range windows {
			windows[i].start(ctx, items, &next)
		}
		for i := 0; len(windows[i].chunks) > 0; i = (i + 1) % readAhead {
			w := &windows[i]
			if w.filled.Wait(); w.err != nil {
				yield(chunk{}, w.err)
				return
			}
			for _, c := range w.chunks {
				if !yield(c, nil) {
					return
				}
			}
			w.start(ctx, items, &next)
		}
	}
}

// start begins to fill the window with the chunks from next on, and moves next past them.
func (w *window) start(ctx context.Context, items []Item, next *chunk) {
	w.chunks = w.chunks[:0]
	for used := 0; next.item < len(items); {
		it, c := &items[next.item], *next
		size := it.Size()
		n := min(chunkSize, size-c.offset)
		if used+n > chunkSize {
			break
		}
		if it.Source == nil {
			c.data = it.Data[c.offset:][:n]
		} else {
			if w.buffer == nil {
				w.buffer = largeBuffers.borrow()
			}
			c.data = (*w.buffer)[used:][:n]
		}
		w.chunks, used = append(w.chunks, c), used+n
		if next.offset += n; next.offset == size {
			*next = chunk{item: next.item + 1}
		}
	}
	if w.buffer != nil {
		w.filled.Go(func() { w.err = w.fill(ctx, items) })
	}
}

func (w *window) fill(ctx context.Context, items []Item) error {
	for _, c := range w.chunks {
		if it := &items[c.item]; it.Source != nil && len(c.data) > 0 {
			if err := it.Source(ctx, c.data, c.offset); err != nil {
				return fmt.Errorf("read %q: %w", it.Name, err)
			}
		}
	}
	return nil
}

func (w *window) release() {
	if w.filled.Wait(); w.buffer != nil {
		largeBuffers.giveBack(w.buffer)
	}
}
