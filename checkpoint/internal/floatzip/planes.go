package floatzip

import (
	"encoding/binary"
	"slices"
)

// Huffman coding does not care in which order a plane holds its bytes. That lets planes be made
// eight bytes at a time, by exchanging lanes between the two halves of a buffer.

// split fills planes from run, which is a multiple of eight elements.
func split(planes, run []byte, width int) {
	copy(planes, run)
	for lane := width / 2; lane >= 1; lane /= 2 {
		if lane == 1 {
			rotate(topPair(planes, width), 1)
		}
		exchange(planes, width, lane)
	}
}

// join undoes split, in place.
func join(planes []byte, width int) {
	for lane := 1; lane < width; lane *= 2 {
		exchange(planes, width, lane)
		if lane == 1 {
			rotate(topPair(planes, width), 15)
		}
	}
}

// topPair returns the part of the buffer that becomes the two most significant planes.
func topPair(planes []byte, width int) []byte { return planes[len(planes)/width*(width-2):] }

// rotate turns each 16-bit lane left. One bit takes a sign from above its exponent.
func rotate(data []byte, bits uint) {
	bits &= 15
	wrapped := (uint64(1)<<bits - 1) * 0x0001_0001_0001_0001
	for i := rotateVectors(data, bits); i <= len(data)-8; i += 8 {
		word := data[i : i+8 : i+8]
		x := binary.LittleEndian.Uint64(word)
		binary.LittleEndian.PutUint64(word, x<<bits&^wrapped|x>>(16-bits)&wrapped)
	}
}

var lowLanes = [...]uint64{1: 0x00ff_00ff_00ff_00ff, 2: 0x0000_ffff_0000_ffff, 4: 0x0000_0000_ffff_ffff}

// exchange takes each part of the buffer that holds values of two lanes, and moves the low lanes
// to its first half and the high lanes to its second. It is its own inverse.
func exchange(planes []byte, width, lane int) {
	mask, shift := lowLanes[lane], uint(8*lane)&63
	for part := range slices.Chunk(planes, len(planes)/width*2*lane) {
		swapLanes(part[:len(part)/2], part[len(part)/2:], mask, shift)
	}
}

func swapLanes(low, high []byte, mask uint64, shift uint) {
	shift &= 63
	high = high[:len(low)]
	for i := swapVectors(low, high, mask, shift); i <= len(low)-8; i += 8 {
		l, h := low[i:i+8:i+8], high[i:i+8:i+8]
		a, b := binary.LittleEndian.Uint64(l), binary.LittleEndian.Uint64(h)
		moved := (a>>shift ^ b) & mask
		binary.LittleEndian.PutUint64(l, a^moved<<shift)
		binary.LittleEndian.PutUint64(h, b^moved)
	}
}
