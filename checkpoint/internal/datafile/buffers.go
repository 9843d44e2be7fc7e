package datafile

import (
	"sync"

	"github.com/waypost/waypost/storage"
)

// A pool lends aligned buffers of one size.
type pool struct {
	size int
	free sync.Pool
}

// Each holds a batch of stored blocks and, after them, one decompressed block.
var (
	largeBuffers  = pool{size: chunkSize + blockSize}
	directBuffers = pool{size: directWindow + 2*blockSize}
	smallBuffers  = pool{size: 3 * blockSize}
)

func (p *pool) borrow() *[]byte {
	if buffer, ok := p.free.Get().(*[]byte); ok {
		return buffer
	}
	return new(storage.AlignedBuffer(p.size))
}

func (p *pool) giveBack(buffer *[]byte) { p.free.Put(buffer) }
