package tensor

import "bytes"

// Finite reports whether data, which holds whole elements of d, has no NaN and no infinity.
func Finite(d DType, data []byte) bool {
	// Adding the mask's lowest bit carries into an element's sign bit only if all of the mask is set.
	var mask, signs uint64
	switch d {
	case F64:
		mask, signs = 0x7FF0<<48, 1<<63
	case F32, C64:
		mask, signs = 0x7F8000007F800000, 0x8000000080000000
	case F16:
		mask, signs = 0x7C007C007C007C00, 0x8000800080008000
	case BF16:
		mask, signs = 0x7F807F807F807F80, 0x8000800080008000
	case F8E5M2:
		mask, signs = 0x7C7C7C7C7C7C7C7C, 0x8080808080808080
	case F8E4M3:
		mask, signs = 0x7F7F7F7F7F7F7F7F, 0x8080808080808080
	case F8E8M0:
		return bytes.IndexByte(data, 0xFF) < 0
	case F8E4M3FNUZ, F8E5M2FNUZ:
		return bytes.IndexByte(data, 0x80) < 0
	default:
		return true
	}
	return carries(data, mask, signs-mask)&signs == 0
}

// carriesGo returns the OR of word&mask + low over the 64-bit words of data, padded with zeros.
func carriesGo(data []byte, mask, low uint64) (sum uint64) {
	for ; len(data) >= 32; data = data[32:] {
		sum |= (le.Uint64(data)&mask + low) | (le.Uint64(data[8:])&mask + low) |
			(le.Uint64(data[16:])&mask + low) | (le.Uint64(data[24:])&mask + low)
	}
	for len(data) > 0 {
		var word [8]byte
		data = data[copy(word[:], data):]
		sum |= le.Uint64(word[:])&mask + low
	}
	return sum
}
