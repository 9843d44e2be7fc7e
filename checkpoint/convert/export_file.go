package convert

import (
	"context"
	"fmt"
	"slices"

	"github.com/waypost/waypost/checkpoint/internal/parallel"
	"github.com/waypost/waypost/checkpoint/internal/safetensors"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage"
)

const (
	pieceSize  = 4 << 20  // the most read from one tensor at once; a multiple of the checksum block
	windowSize = 32 << 20 // the pieces that are read side by side, then written
	readers    = 8
)

// A file is a text, or else tensors.
type file struct {
	name  string
	text  []byte
	items []item
}

// An item is one whole tensor to write.
type item struct {
	name  string
	dtype tensor.DType
	shape []int
	read  tensor.Source
	size  int
}

func size(items []item) (total int64) {
	for _, it := range items {
		total += int64(it.size)
	}
	return total
}

type piece struct {
	*item
	offset int
	data   []byte
}

type fileWriter struct {
	store    storage.Store
	progress func(more int64)
	window   []byte
	pieces   []piece
}

func (w *fileWriter) write(ctx context.Context, f file) error {
	if f.items == nil {
		return w.store.Put(ctx, f.name, f.text)
	}
	// The widest elements go first, which aligns every tensor.
	slices.SortStableFunc(f.items, func(a, b item) int { return b.dtype.Bits() - a.dtype.Bits() })
	var header safetensors.Header
	names := map[string]bool{safetensors.MetadataKey: true}
	for _, it := range f.items {
		if names[it.name] {
			return fmt.Errorf("no tensor can be exported as %q: the name is taken", it.name)
		}
		names[it.name] = true
		header.Add(it.name, it.dtype, sharding.Whole(it.shape))
	}
	head, err := header.Encode(8)
	if err != nil {
		return err
	}
	out, err := w.store.Create(ctx, f.name, storage.Layout{Head: len(head), Size: int64(len(head) + header.DataSize())})
	if err != nil {
		return err
	}
	defer out.Abort()
	for i := range f.items {
		it := &f.items[i]
		for offset := 0; offset < it.size; offset += pieceSize {
			n := min(pieceSize, it.size-offset)
			if len(w.window)+n > windowSize {
				if err := w.flush(ctx, out); err != nil {
					return err
				}
			}
			w.window = w.window[:len(w.window)+n]
			w.pieces = append(w.pieces, piece{it, offset, w.window[len(w.window)-n:]})
		}
	}
	if err := w.flush(ctx, out); err != nil {
		return err
	}
	return out.Commit(head)
}

// flush reads the window's pieces and writes them.
func (w *fileWriter) flush(ctx context.Context, out storage.Writer) error {
	err := parallel.Each(ctx, readers, len(w.pieces), func(ctx context.Context, i int) error {
		return w.pieces[i].read(ctx, w.pieces[i].data, w.pieces[i].offset)
	})
	if err != nil {
		return err
	}
	n, err := out.Write(w.window)
	w.progress(int64(n))
	w.window, w.pieces = w.window[:0], w.pieces[:0]
	return err
}
