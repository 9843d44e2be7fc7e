// Package datafile writes and reads a checkpoint's data files: safetensors whose header carries a
// checksum for each block of each tensor.
package datafile

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/waypost/waypost/checkpoint/internal/floatzip"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/safetensors"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/storage"
)

// blockSize is the unit of checksums and compression. Blocks count from each tensor's start, and
// one fits a core's cache, so that it is checked and copied in one trip from memory.
const blockSize = 256 << 10

// The file extensions.
const (
	Plain      = ".safetensors"
	Compressed = ".wpz"
)

// Keys in the header's metadata, and the bytes that a block takes in the last two.
const (
	blockSizeKey = "waypost.block_size"
	checksumsKey = "waypost.checksums"
	packedKey    = "waypost.floatzip"
	checksumSize = 8
	packedSize   = 4 + 8
)

// chunkSize is how much is taken from a Source at once, or read from a remote file.
const chunkSize = 4 << 20

// Item is one box to store.
type Item struct {
	Name  string
	DType tensor.DType
	tensor.Shard
}

// Size returns the item's bytes.
func (it *Item) Size() int { return it.DType.Bytes(it.Box.Elements()) }

// Written describes a durable file.
type Written struct {
	Size     int64
	Header   int
	Checksum string
	Finite   bool
	Digests  []uint64 // by item
}

// Digest summarises a shard's bytes, as [Write] does.
func Digest(data []byte) (digest uint64) {
	for block := range slices.Chunk(data, blockSize) {
		digest = fold(digest, xxh3.Hash(block))
	}
	return digest
}

func fold(digest, checksum uint64) uint64 {
	digest = (digest ^ checksum) * 0x9E3779B97F4A7C15
	return digest ^ digest>>32
}

func blockCount(size int) int { return (size + blockSize - 1) / blockSize }

// Write stores items, in order, as a new file, compressed if name has that extension.
// After an error the file may or may not exist.
func Write(ctx context.Context, store storage.Store, name string, items []Item, progress func(bytes int64)) (Written, error) {
	w := writer{compress: strings.HasSuffix(name, Compressed), finite: true}
	head, dataSize, err := blankHeader(items, w.compress)
	if err != nil {
		return Written{}, fmt.Errorf("write %s: %w", store.URL(name), err)
	}
	w.offset = len(head)
	if w.out, err = store.Create(ctx, name, storage.Layout{Head: len(head), Size: int64(len(head) + dataSize)}); err != nil {
		return Written{}, err
	}
	defer w.out.Abort()
	digests := make([]uint64, len(items))
	for c, err := range chunks(ctx, items) {
		if err == nil {
			err = w.write(items[c.item].DType, c.data, &digests[c.item])
		}
		if err != nil {
			return Written{}, err
		}
		progress(int64(len(c.data)))
	}
	fillIn(head, checksumsKey, w.checksums)
	if w.compress {
		fillIn(head, packedKey, w.packed)
	}
	return Written{int64(w.offset), len(head), manifest.Checksum(head), w.finite, digests}, w.out.Commit(head)
}

// blankHeader returns the header with zeros in place of what is known only after the data.
func blankHeader(items []Item, compress bool) (head []byte, dataSize int, err error) {
	header := safetensors.Header{Sharded: true, Entries: make([]safetensors.Entry, 0, len(items))}
	blocks := 0
	for i := range items {
		header.Add(items[i].Name, items[i].DType, items[i].Box)
		blocks += blockCount(items[i].Size())
	}
	header.Metadata = map[string]string{
		blockSizeKey: strconv.Itoa(blockSize),
		checksumsKey: strings.Repeat("00", blocks*checksumSize),
	}
	align := 8
	if compress {
		header.Metadata[packedKey] = strings.Repeat("00", blocks*packedSize)
	} else if header.DataSize() >= blockSize {
		align = storage.Alignment
	}
	head, err = header.Encode(align)
	return head, header.DataSize(), err
}

func fillIn(head []byte, key string, value []byte) {
	_, blank, _ := bytes.Cut(head, []byte(`"`+key+`":"`))
	hex.Encode(blank, value)
}

type writer struct {
	out      storage.Writer
	compress bool

	offset    int // in the file
	finite    bool
	checksums []byte
	packed    []byte // each compressed block's size and checksum
	encoded   []byte
}

// write checks each block and hands it to the store, which copies it while it is in the cache. That
// beats writing straight from the caller's scattered pages, even where they are aligned.
func (w *writer) write(dtype tensor.DType, data []byte, digest *uint64) error {
	for block := range slices.Chunk(data, blockSize) {
		checksum := xxh3.Hash(block)
		*digest, w.checksums = fold(*digest, checksum), binary.BigEndian.AppendUint64(w.checksums, checksum)
		w.finite = w.finite && tensor.Finite(dtype, block)
		if w.compress {
			block = w.pack(dtype, block)
		}
		w.offset += len(block)
		if _, err := w.out.Write(block); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) pack(dtype tensor.DType, block []byte) []byte {
	width := dtype.Bytes(1)
	if dtype == tensor.C64 {
		width /= 2
	}
	w.encoded = floatzip.Encode(w.encoded[:0], block, width)
	w.packed = binary.BigEndian.AppendUint32(w.packed, uint32(len(w.encoded)))
	w.packed = binary.BigEndian.AppendUint64(w.packed, xxh3.Hash(w.encoded))
	return w.encoded
}
