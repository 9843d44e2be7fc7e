package datafile

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/waypost/waypost/checkpoint/internal/floatzip"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage"
)

// Target is memory that wants the elements it shares with one of a file's entries.
type Target struct {
	Entry int
	Box   sharding.Box // overlaps the entry's
	DType tensor.DType
	Data  []byte
}

// Block is one checksum block that has to be read.
type Block struct {
	entry, start int // start is in the entry's bytes
	wanted       []scatter
}

// Blocks returns, in the file's order, the blocks that hold anything of targets. It reorders targets.
func (f *File) Blocks(targets []Target) ([]Block, error) {
	slices.SortFunc(targets, func(a, b Target) int { return a.Entry - b.Entry })
	blocks, scatters := make([]Block, 0, len(targets)), make([]scatter, len(targets))
	for next := 0; next < len(targets); {
		entry, first := targets[next].Entry, next
		low, high := f.Entries[entry].End, 0
		for ; next < len(targets) && targets[next].Entry == entry; next++ {
			var err error
			if scatters[next], err = newScatter(&f.Entries[entry], &targets[next]); err != nil {
				return nil, err
			}
			start, end := scatters[next].span()
			low, high = min(low, start), max(high, end)
		}
		wanted := scatters[first:next]
		for start := low / blockSize * blockSize; start < high; start += blockSize {
			for i := range wanted {
				if wanted[i].touches(start, start+blockSize) {
					blocks = append(blocks, Block{entry, start, wanted})
					break
				}
			}
		}
	}
	return blocks, nil
}

// AllBlocks returns every block, to be checked and copied nowhere.
func (f *File) AllBlocks() []Block {
	var blocks []Block
	for i, e := range f.Entries {
		for start := 0; start < e.End-e.Begin; start += blockSize {
			blocks = append(blocks, Block{entry: i, start: start})
		}
	}
	return blocks
}

// Task returns how many of blocks make a good share of work for one goroutine. From a remote file
// that is what one request can fetch.
func (f *File) Task(blocks []Block, remote bool) int {
	n := 0
	for bytes := 0; n < len(blocks) && bytes+blockSize <= chunkSize; n++ {
		if remote && n > 0 && f.number(blocks[n]) != f.number(blocks[n-1])+1 {
			break
		}
		bytes += f.size(blocks[n])
	}
	return n
}

func (f *File) number(b Block) int { return f.firstBlock[b.entry] + b.start/blockSize }

func (f *File) size(b Block) int {
	return min(blockSize, f.Entries[b.entry].End-f.Entries[b.entry].Begin-b.start)
}

// stored returns where b lies in the file.
func (f *File) stored(b Block) (start, end int) {
	if f.offsets != nil {
		return f.start + f.offsets[f.number(b)], f.start + f.offsets[f.number(b)+1]
	}
	start = f.start + f.Entries[b.entry].Begin + b.start
	return start, start + f.size(b)
}

// Access says how best to read a file.
type Access int

// The kinds of access.
const (
	Cached Access = iota // from a disk, through the page cache
	Once                 // from a disk, and nobody needs the same blocks soon
	Remote               // from a bucket
)

// directWindow is how much is read at once past the page cache.
const directWindow = 2 << 20

// Size returns the uncompressed bytes of blocks.
func (f *File) Size(blocks []Block) (bytes int) {
	for _, b := range blocks {
		bytes += f.size(b)
	}
	return bytes
}

// Read reads blocks, checks them and copies them to their targets. Neighbours are read together: a
// block's worth from the page cache, so that it stays in the core's, and many from a disk or a bucket.
func (f *File) Read(r storage.Reader, blocks []Block, access Access, progress func(bytes int64)) error {
	size, window, buffers, direct := f.Size(blocks), blockSize, &smallBuffers, io.ReaderAt(nil)
	if access == Remote && size > blockSize {
		window, buffers = chunkSize, &largeBuffers
	} else if access == Once && size >= 2*blockSize {
		start, _ := f.stored(blocks[0])
		_, end := f.stored(blocks[len(blocks)-1])
		if direct = storage.Direct(r, int64(start), end-start); direct != nil {
			window, buffers = directWindow, &directBuffers
		}
	}
	borrowed := buffers.borrow()
	defer buffers.giveBack(borrowed)
	buffer := *borrowed
	for len(blocks) > 0 {
		start, end := f.stored(blocks[0])
		n, bytes := 1, f.size(blocks[0])
		for ; n < len(blocks); n++ {
			from, to := f.stored(blocks[n])
			if from != end || to-start > window {
				break
			}
			end, bytes = to, bytes+f.size(blocks[n])
		}
		var err error
		batch, filled := buffer[:end-start], -1
		if direct != nil && bytes >= blockSize {
			batch, err = readAligned(direct, f.URL, buffer, start, end)
		} else {
			if n == 1 && f.offsets == nil {
				batch, filled = f.place(blocks[0], batch)
			}
			err = readAt(r, f.URL, batch, start)
		}
		if err == nil {
			err = f.deliver(blocks[:n], batch, buffer[len(buffer)-blockSize:], filled)
		}
		if err != nil {
			return err
		}
		progress(int64(bytes))
		blocks = blocks[n:]
	}
	return nil
}

// readAligned returns bytes [start, end) of a file, which it reads in whole pages into buffer.
func readAligned(r io.ReaderAt, url string, buffer []byte, start, end int) ([]byte, error) {
	first := start &^ (storage.Alignment - 1)
	n, err := r.ReadAt(buffer[:(end-first+storage.Alignment-1)&^(storage.Alignment-1)], int64(first))
	if first+n < end {
		return nil, shortRead(url, first+n, err)
	}
	return buffer[start-first : end-first], nil
}

// deliver checks the blocks that batch holds, and copies them to all their targets but the one that
// batch has filled, if that is not -1.
func (f *File) deliver(blocks []Block, batch, spare []byte, filled int) error {
	start, _ := f.stored(blocks[0])
	for _, b := range blocks {
		from, to := f.stored(b)
		data := batch[from-start : to-start]
		if f.offsets != nil {
			packed := data
			data, filled = f.place(b, spare[:f.size(b)])
			if !matches(packed, f.packed[f.number(b)*packedSize+4:]) || floatzip.Decode(data, packed) != nil {
				return f.damaged(b)
			}
		}
		if len(f.checksums) > 0 && !matches(data, f.checksums[f.number(b)*checksumSize:]) {
			return f.damaged(b)
		}
		for i := range b.wanted {
			if i == filled {
				continue
			}
			if err := b.wanted[i].copy(data, b.start); err != nil {
				return fmt.Errorf("cast %q: %w", f.Entries[b.entry].Name, err)
			}
		}
	}
	return nil
}

// place returns the memory and index of a target that takes b whole, or else scratch and -1.
func (f *File) place(b Block, scratch []byte) ([]byte, int) {
	for i := range b.wanted {
		if memory := b.wanted[i].direct(b.start, b.start+len(scratch)); memory != nil {
			return memory, i
		}
	}
	return scratch, -1
}

func matches(data, checksum []byte) bool { return xxh3.Hash(data) == binary.BigEndian.Uint64(checksum) }

func (f *File) damaged(b Block) error {
	start, end := f.stored(b)
	return manifest.Damaged(f.URL, "the checksum of bytes %d to %d, in tensor %q, does not match", start, end, f.Entries[b.entry].Name)
}
