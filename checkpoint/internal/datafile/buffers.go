package datafile

import (
	"sync"

	"github.com/waypost/waypost/storage"
)

// bufferSize holds a batch of stored blocks and, after them, one decompressed block.
const bufferSize = chunkSize + BlockSize

var buffers = sync.Pool{New: func() any { return (*[bufferSize]byte)(storage.AlignedBuffer(bufferSize)) }}

func borrow() []byte { return buffers.Get().(*[bufferSize]byte)[:] }

func giveBack(buffer []byte) { buffers.Put((*[bufferSize]byte)(buffer)) }
