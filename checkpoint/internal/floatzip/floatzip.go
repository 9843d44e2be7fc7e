// Package floatzip compresses blocks of numbers without loss.
//
// Trained weights have random mantissas and few distinct exponents, and no repeats for a
// dictionary coder to find. So a block is cut into planes, one for each byte of an element, with
// the sign moved aside to give the exponent a plane of its own, and the planes that gain from it
// are Huffman coded.
//
// An encoded block is one byte, the element width; then the planes of each run of up to 65,536
// elements, least significant first; then, as they are, the bytes beyond a multiple of eight
// elements. A plane is 0 and its bytes, or 1 and its only value, or 2, a little-endian uint32
// length and a huff0 table with four streams. The block does not record its decoded length.
package floatzip

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/klauspost/compress/huff0"
)

// errCorrupt reports bytes that are not an encoded block of the expected length.
var errCorrupt = errors.New("malformed compressed block")

const (
	runLength = 1 << 16 // elements; a run stays in the second-level cache
	maxWidth  = 8
)

// The ways to store a plane.
const (
	planeRaw = iota
	planeConstant
	planeHuffman
)

type scratch struct {
	planes  [runLength * maxWidth]byte
	encoder huff0.Scratch
	decoder huff0.Scratch
}

var scratches = sync.Pool{New: func() any {
	// A plane must shrink by a 32nd to be worth decoding.
	return &scratch{encoder: huff0.Scratch{Reuse: huff0.ReusePolicyNone, WantLogLess: 5}}
}}

func validWidth(width int) bool { return width == 1 || width == 2 || width == 4 || width == 8 }

// Bound returns the most that n bytes can take when encoded.
func Bound(n int) int { return n + n/runLength + maxWidth + 1 }

// Encode appends src's encoding to dst. The width is that of src's little-endian elements: 2, 4
// or 8 bytes, and anything else counts as 1. A wrong width costs only space.
func Encode(dst, src []byte, width int) []byte {
	if !validWidth(width) {
		width = 1
	}
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	dst = append(slices.Grow(dst, Bound(len(src))), byte(width))
	whole := len(src) - len(src)%(8*width)
	for run := range slices.Chunk(src[:whole], runLength*width) {
		planes := s.planes[:len(run)]
		split(planes, run, width)
		for plane := range slices.Chunk(planes, len(run)/width) {
			dst = s.encodePlane(dst, plane)
		}
	}
	return append(dst, src[whole:]...)
}

func (s *scratch) encodePlane(dst, plane []byte) []byte {
	if bytes.Equal(plane[1:], plane[:len(plane)-1]) {
		return append(dst, planeConstant, plane[0])
	}
	if !looksRandom(plane) {
		coded, _, err := huff0.Compress4X(plane, &s.encoder)
		if err == nil && len(coded)+4 < len(plane) {
			dst = binary.LittleEndian.AppendUint32(append(dst, planeHuffman), uint32(len(coded)))
			return append(dst, coded...)
		}
	}
	return append(append(dst, planeRaw), plane...)
}

// looksRandom guesses from a sample that coding a plane would gain next to nothing, which spares
// mantissas a pass. It compares how often two sampled bytes are equal with the 1 in 256 of noise.
func looksRandom(plane []byte) bool {
	const samples = 1024
	if len(plane) < 4*samples {
		return false
	}
	var counts [256]int32
	pairs := int32(0)
	stride := len(plane)/samples - 1 | 1 // odd, so as not to follow one column of a matrix
	for i := range samples {
		value := plane[i*stride]
		pairs += counts[value]
		counts[value]++
	}
	return pairs < samples*samples/2/256*3/2
}

// Decode fills dst, whose length must be that of the original, from an encoded block. It does not
// detect every corruption: check the bytes with a checksum.
func Decode(dst, src []byte) error {
	if len(src) == 0 || !validWidth(int(src[0])) {
		return fmt.Errorf("%w: no element width", errCorrupt)
	}
	width, src := int(src[0]), src[1:]
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	whole := len(dst) - len(dst)%(8*width)
	for run := range slices.Chunk(dst[:whole], runLength*width) {
		for plane := range slices.Chunk(run, len(run)/width) {
			var err error
			if src, err = s.decodePlane(plane, src); err != nil {
				return fmt.Errorf("%w: %w", errCorrupt, err)
			}
		}
		join(run, width)
	}
	if len(src) != len(dst)-whole {
		return fmt.Errorf("%w: %d bytes at its end, not %d", errCorrupt, len(src), len(dst)-whole)
	}
	copy(dst[whole:], src)
	return nil
}

// decodePlane fills plane, whose capacity is its length, and returns the rest of src.
func (s *scratch) decodePlane(plane, src []byte) ([]byte, error) {
	switch {
	case len(src) > len(plane) && src[0] == planeRaw:
		return src[1+copy(plane, src[1:]):], nil
	case len(src) >= 2 && src[0] == planeConstant:
		plane[0] = src[1]
		for n := 1; n < len(plane); n *= 2 {
			copy(plane[n:], plane[:n])
		}
		return src[2:], nil
	case len(src) >= 5 && src[0] == planeHuffman:
		size, src := binary.LittleEndian.Uint32(src[1:]), src[5:]
		if int64(size) > int64(len(src)) {
			break
		}
		table, streams, err := huff0.ReadTable(src[:size], &s.decoder)
		if err != nil {
			return nil, err
		}
		decoded, err := table.Decoder().Decompress4X(plane[:0], streams)
		if err == nil && len(decoded) != len(plane) {
			err = errors.New("a plane has the wrong length")
		}
		return src[size:], err
	}
	return nil, errors.New("a plane is cut short or of an unknown kind")
}
