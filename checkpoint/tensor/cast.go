package tensor

import (
	"encoding/binary"
	"math"
)

var le = binary.LittleEndian

// CanCast reports whether [Cast] converts between two dtypes: from Bool, any integer or any real
// float of 8 bits or more, to F16, BF16, F32 or F64.
func CanCast(to, from DType) bool {
	return to == from || to >= F16 && to <= F64 && from != C64 && from.Bits() >= 8
}

// Cast converts the elements of src into dst, rounding to nearest even. It needs CanCast(to, from).
func Cast(dst []byte, to DType, src []byte, from DType) {
	switch {
	case to == from:
		copy(dst, src)
	case to == F32 && from == BF16:
		for i := range len(src) / 2 {
			le.PutUint32(dst[4*i:], uint32(le.Uint16(src[2*i:]))<<16)
		}
	case to == BF16 && from == F32:
		for i := range len(src) / 4 {
			bits := le.Uint32(src[4*i:])
			if bits<<1 > 0xFF000000 {
				bits |= 1 << 22 // a NaN must not round to infinity
			} else {
				bits += 0x7FFF + bits>>16&1
			}
			le.PutUint16(dst[2*i:], uint16(bits>>16))
		}
	default:
		in, out := from.Bytes(1), to.Bytes(1)
		for i := range len(src) / in {
			to.encode(dst[i*out:], from.decode(src[i*in:]))
		}
	}
}

func (d DType) encode(dst []byte, v float64) {
	switch d {
	case F16:
		le.PutUint16(dst, narrow(v, 10, 15))
	case BF16:
		le.PutUint16(dst, narrow(v, 7, 127))
	case F32:
		le.PutUint32(dst, math.Float32bits(float32(v)))
	default:
		le.PutUint64(dst, math.Float64bits(v))
	}
}

func (d DType) decode(src []byte) float64 {
	switch d {
	case Bool, U8:
		return float64(src[0])
	case I8:
		return float64(int8(src[0]))
	case U16:
		return float64(le.Uint16(src))
	case I16:
		return float64(int16(le.Uint16(src)))
	case U32:
		return float64(le.Uint32(src))
	case I32:
		return float64(int32(le.Uint32(src)))
	case U64:
		return float64(le.Uint64(src))
	case I64:
		return float64(int64(le.Uint64(src)))
	case F16:
		return half(le.Uint16(src))
	case BF16:
		return float64(math.Float32frombits(uint32(le.Uint16(src)) << 16))
	case F32:
		return float64(math.Float32frombits(le.Uint32(src)))
	case F64:
		return math.Float64frombits(le.Uint64(src))
	case F8E5M2:
		return half(uint16(src[0]) << 8)
	}
	switch bits := uint16(src[0]) << 8; {
	case !Finite(d, src[:1]):
		return math.NaN()
	case d == F8E4M3:
		return widen(bits, 11, 7)
	case d == F8E4M3FNUZ:
		return widen(bits, 11, 8)
	case d == F8E5M2FNUZ:
		return widen(bits, 10, 16)
	}
	return math.Ldexp(1, int(src[0])-127)
}

func half(bits uint16) float64 {
	switch magnitude := bits & 0x7FFF; {
	case magnitude > 0x7C00:
		return math.NaN()
	case magnitude == 0x7C00:
		return math.Inf(int(int16(bits)))
	}
	return widen(bits, 10, 15)
}

// widen decodes a finite 16-bit float with the given number of mantissa bits and exponent bias.
func widen(bits uint16, mantissa, bias int) float64 {
	exponent, digits := int(bits&0x7FFF)>>mantissa, int(bits)&(1<<mantissa-1)
	if exponent > 0 {
		digits |= 1 << mantissa
	}
	scale := uint64(bits>>15)<<63 | uint64(max(exponent, 1)-bias-mantissa+1023)<<52
	return float64(digits) * math.Float64frombits(scale)
}

// narrow rounds v to an IEEE-style 16-bit float.
func narrow(v float64, mantissa, bias int) uint16 {
	sign, infinity := uint16(math.Float64bits(v)>>63)<<15, (2*bias+1)<<mantissa
	v = math.Abs(v)
	switch {
	case math.IsNaN(v):
		return sign | uint16(infinity|1<<(mantissa-1))
	case v > math.MaxFloat32:
		return sign | uint16(infinity)
	}
	exponent := max(int(math.Float64bits(v)>>52)-1023, 1-bias)
	digits := int(math.RoundToEven(math.Ldexp(v, mantissa-exponent)))
	return sign | uint16(min((exponent+bias-1)<<mantissa+digits, infinity))
}
