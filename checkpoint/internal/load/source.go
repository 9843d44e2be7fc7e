package load

import (
	"context"
	"fmt"
	"sync"

	"github.com/waypost/waypost/checkpoint/tensor"
)

// Small boxes are read in batches, since a read of its own would cost each a round trip to a bucket.
const (
	smallBox    = 1 << 20
	batchSize   = 4 << 20
	liveBatches = 6
)

// A batch is small boxes whose sources were made in a row.
type batch struct {
	requests []Request
	size     int

	loading sync.Mutex
	data    []byte // guarded by batches.mu
}

// batches are a set's batches that are filling or in memory.
type batches struct {
	mu      sync.Mutex
	filling *batch
	live    [liveBatches]*batch
	loads   int
}

// Source returns a function that reads byte ranges of a box, as dtype. The first read of a small box
// also reads those whose sources were made just before and after, so sources are best made in the
// order of their use.
func (s *Set) Source(q Query, dtype tensor.DType) tensor.Source {
	size := dtype.Bytes(q.Box.Elements())
	var b *batch
	var at int
	if size > 0 && size <= smallBox && dtype.Packs(q.Box.Elements()) {
		b, at = s.batches.add(Request{Query: q, DType: dtype}, size)
	}
	return func(ctx context.Context, dst []byte, offset int) error {
		if offset < 0 || len(dst) > size-offset {
			return fmt.Errorf("bytes %d to %d are outside box %v", offset, offset+len(dst), q.Box)
		} else if b == nil {
			return s.readRange(ctx, q, dtype, dst, offset)
		}
		data, err := s.load(ctx, b)
		if err == nil {
			copy(dst, data[at+offset:])
		}
		return err
	}
}

// add returns a request's batch, and its place in that batch's data.
func (all *batches) add(request Request, size int) (b *batch, at int) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.filling == nil || all.filling.size+size > batchSize {
		all.filling = new(batch)
	}
	b = all.filling
	b.requests, b.size = append(b.requests, request), b.size+size
	return b, b.size - size
}

// load returns a batch's data, which it reads in place of the oldest batch's if it has to.
func (s *Set) load(ctx context.Context, b *batch) ([]byte, error) {
	b.loading.Lock()
	defer b.loading.Unlock()
	all := &s.batches
	all.mu.Lock()
	if all.filling == b {
		all.filling = nil
	}
	data := b.data
	all.mu.Unlock()
	if data != nil {
		return data, nil
	}
	data = make([]byte, b.size)
	requests, parts, rest := make([]Request, len(b.requests)), make([][]byte, len(b.requests)), data
	for i, r := range b.requests {
		size := r.DType.Bytes(r.Box.Elements())
		parts[i], rest = rest[:size], rest[size:]
		requests[i] = Request{r.Query, r.DType, &parts[i]}
	}
	if err := s.Read(ctx, requests, Options{}); err != nil {
		return nil, err
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	oldest := &all.live[all.loads%liveBatches]
	if *oldest != nil {
		(*oldest).data = nil
	}
	*oldest, b.data, all.loads = b, data, all.loads+1
	return data, nil
}

// readRange fills dst with the bytes of a box from offset on.
func (s *Set) readRange(ctx context.Context, q Query, dtype tensor.DType, dst []byte, offset int) error {
	// The range is widened to a multiple of this many bytes, which hold whole elements.
	unit := dtype.Bits() / min(dtype.Bits()&-dtype.Bits(), 8)
	start, end := offset/unit*unit, (offset+len(dst)+unit-1)/unit*unit
	buffer := dst
	if end-start != len(dst) {
		buffer = make([]byte, end-start)
		defer func() { copy(dst, buffer[offset-start:]) }()
	}
	var requests []Request
	at := 0
	for _, box := range q.Box.Range(start*8/dtype.Bits(), end*8/dtype.Bits()) {
		if !dtype.Packs(box.Elements()) {
			return fmt.Errorf("%q: the rows of box %v of %v end inside a byte", s.Tensors[q.Tensor].Name, q.Box, dtype)
		}
		data := buffer[at:][:dtype.Bytes(box.Elements())]
		requests, at = append(requests, Request{Query{q.Tensor, q.Rank, box}, dtype, &data}), at+len(data)
	}
	return s.Read(ctx, requests, Options{})
}
