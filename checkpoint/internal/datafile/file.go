package datafile

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/waypost/waypost/checkpoint/internal/floatzip"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/safetensors"
	"github.com/waypost/waypost/storage"
)

// File is a data file's checked header.
type File struct {
	*safetensors.Header
	URL   string
	Index map[string]int // of Entries, by name

	start      int    // of the data
	firstBlock []int  // by entry
	checksums  []byte // nil in a foreign file
	packed     []byte // nil unless compressed
	offsets    []int  // of compressed blocks, from start
}

// Open reads the header of a file that a manifest lists.
func Open(r storage.Reader, url string, listed manifest.File) (*File, error) {
	if r.Size() != listed.Size {
		return nil, manifest.Damaged(url, "it has %d bytes instead of %d", r.Size(), listed.Size)
	}
	if listed.Header > safetensors.MaxHeader+8 {
		return nil, manifest.Damaged(url, "its header is too long")
	}
	head := make([]byte, listed.Header)
	if err := readAt(r, url, head, 0); err != nil {
		return nil, err
	}
	if manifest.Checksum(head) != listed.Checksum {
		return nil, manifest.Damaged(url, "its header's checksum does not match")
	}
	f, blocks, err := decode(url, head)
	if err == nil {
		err = f.decodeBlocks(blocks, strings.HasSuffix(listed.Name, Compressed))
	}
	return f.checked(url, r.Size(), err)
}

// OpenForeign reads the header of any safetensors file. Its data has no checksums.
func OpenForeign(r storage.Reader, url string) (*File, error) {
	head := make([]byte, min(8, r.Size()))
	if err := readAt(r, url, head, 0); err != nil {
		return nil, err
	}
	size, err := safetensors.Size(head, r.Size())
	if err != nil {
		return nil, manifest.Damaged(url, "%v", err)
	}
	head = make([]byte, size)
	if err := readAt(r, url, head, 0); err != nil {
		return nil, err
	}
	f, _, err := decode(url, head)
	return f.checked(url, r.Size(), err)
}

func decode(url string, head []byte) (f *File, blocks int, err error) {
	f = &File{URL: url, start: len(head)}
	if f.Header, f.Index, err = safetensors.Decode(head); err != nil {
		return nil, 0, err
	}
	f.firstBlock = make([]int, len(f.Entries))
	for i, e := range f.Entries {
		f.firstBlock[i] = blocks
		blocks += blockCount(e.End - e.Begin)
	}
	return f, blocks, nil
}

func (f *File) decodeBlocks(blocks int, compressed bool) (err error) {
	f.checksums, err = hex.DecodeString(f.Metadata[checksumsKey])
	if err != nil || len(f.checksums) != blocks*checksumSize || f.Metadata[blockSizeKey] != strconv.Itoa(blockSize) {
		return errors.New("its header lacks a checksum for each block")
	}
	if !compressed {
		return nil
	}
	if f.packed, err = hex.DecodeString(f.Metadata[packedKey]); err != nil || len(f.packed) != blocks*packedSize {
		return errors.New("its header lacks a size for each block")
	}
	f.offsets = make([]int, blocks+1)
	for i := range blocks {
		size := int(binary.BigEndian.Uint32(f.packed[i*packedSize:]))
		if size > floatzip.Bound(blockSize) {
			return fmt.Errorf("block %d is too long", i)
		}
		f.offsets[i+1] = f.offsets[i] + size
	}
	return nil
}

func (f *File) checked(url string, fileSize int64, err error) (*File, error) {
	if err != nil {
		return nil, manifest.Damaged(url, "%v", err)
	}
	size := f.DataSize()
	if f.offsets != nil {
		size = f.offsets[len(f.offsets)-1]
	}
	if int64(f.start+size) != fileSize {
		return nil, manifest.Damaged(url, "it has %d bytes instead of %d", fileSize, f.start+size)
	}
	return f, nil
}

func readAt(r io.ReaderAt, url string, dst []byte, offset int) error {
	if n, err := r.ReadAt(dst, int64(offset)); n < len(dst) {
		return shortRead(url, offset+n, err)
	}
	return nil
}

// shortRead explains a read that stopped early, at the given byte.
func shortRead(url string, end int, err error) error {
	switch {
	case errors.Is(err, io.EOF):
		return manifest.Damaged(url, "it ends at byte %d", end)
	case errors.Is(err, storage.ErrNotExist):
		return manifest.Damaged(url, "it is missing")
	default:
		return err
	}
}
