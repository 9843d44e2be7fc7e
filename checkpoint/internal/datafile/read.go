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
		for start := low / BlockSize * BlockSize; start < high; start += BlockSize {
			for i := range wanted {
				if wanted[i].touches(start, start+BlockSize) {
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
		for start := 0; start < e.End-e.Begin; start += BlockSize {
			blocks = append(blocks, Block{entry: i, start: start})
		}
	}
	return blocks
}

// Task returns how many of blocks make a good share of work for one goroutine.
func (f *File) Task(blocks []Block) int {
	n := 0
	for bytes := 0; n < len(blocks) && bytes+BlockSize <= chunkSize; n++ {
		bytes += f.size(blocks[n])
	}
	return n
}

func (f *File) number(b Block) int { return f.firstBlock[b.entry] + b.start/BlockSize }

func (f *File) size(b Block) int {
	return min(BlockSize, f.Entries[b.entry].End-f.Entries[b.entry].Begin-b.start)
}

// stored returns where b lies in the file.
func (f *File) stored(b Block) (start, end int) {
	if f.offsets != nil {
		return f.start + f.offsets[f.number(b)], f.start + f.offsets[f.number(b)+1]
	}
	start = f.start + f.Entries[b.entry].Begin + b.start
	return start, start + f.size(b)
}

// Read reads blocks, checks them and copies them to their targets. Neighbours are read together:
// a block's worth from a local file, so that it stays in the cache, and many from a remote one.
func (f *File) Read(r io.ReaderAt, blocks []Block, remote bool, progress func(bytes int64)) error {
	buffer := borrow()
	defer giveBack(buffer)
	window := BlockSize
	if remote {
		window = chunkSize
	}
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
		if err := f.readBatch(r, blocks[:n], buffer[:end-start], buffer[chunkSize:]); err != nil {
			return err
		}
		progress(int64(bytes))
		blocks = blocks[n:]
	}
	return nil
}

func (f *File) readBatch(r io.ReaderAt, blocks []Block, batch, spare []byte) error {
	start, _ := f.stored(blocks[0])
	filled := -1 // the target that a block was read or decompressed into
	if len(blocks) == 1 && f.offsets == nil {
		batch, filled = f.place(blocks[0], batch)
	}
	if err := readAt(r, f.URL, batch, start); err != nil {
		return err
	}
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
