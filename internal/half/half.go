// Package half converts between float32 and the 16-bit floats. Narrowing rounds to nearest even.
package half

import "math"

// FromBFloat16 widens a bfloat16.
func FromBFloat16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }

// ToBFloat16 narrows to a bfloat16.
func ToBFloat16(v float32) uint16 {
	bits := math.Float32bits(v)
	if v != v {
		return uint16(bits>>16) | 1<<6 // rounding could make a NaN infinite
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// FromFloat16 widens an IEEE 754 half.
func FromFloat16(bits uint16) float32 {
	sign, magnitude := uint32(bits&0x8000)<<16, uint32(bits&0x7fff)
	switch {
	case magnitude >= 0x7c00:
		return math.Float32frombits(sign | 0x7f800000 | magnitude<<13)
	case magnitude < 0x0400:
		return math.Float32frombits(sign | math.Float32bits(float32(magnitude)*0x1p-24))
	}
	return math.Float32frombits(sign | (magnitude<<13 + (127-15)<<23))
}

// ToFloat16 narrows to an IEEE 754 half.
func ToFloat16(v float32) uint16 {
	sign, magnitude := uint16(math.Float32bits(v)>>16)&0x8000, math.Float32bits(v)&0x7fffffff
	switch {
	case v != v:
		return sign | 0x7e00
	case magnitude >= (127+16)<<23:
		return sign | 0x7c00
	case magnitude < (127-14)<<23:
		// Near 0.5, float32 has the spacing of subnormal halves, so the addition does the rounding.
		return sign | uint16(math.Float32bits(math.Float32frombits(magnitude)+0.5))
	}
	return sign | uint16((magnitude-(127-15)<<23+0xfff+magnitude>>13&1)>>13)
}
