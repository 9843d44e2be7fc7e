package tensor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/waypost/waypost/internal/half"
)

var le = binary.LittleEndian

// CanCast reports whether [Cast] converts between two dtypes: from Bool, any integer or any real
// float of 8 bits or more, to F16, BF16, F32 or F64.
func CanCast(to, from DType) bool {
	return to == from || to >= F16 && to <= F64 && from != C64 && from.Bits() >= 8
}

// ErrOverflow means that a finite value is too large for the dtype that it is cast to.
var ErrOverflow = errors.New("a value would become infinite")

// Cast converts the elements of src into dst, rounding to nearest even. It needs CanCast(to, from).
// If a finite value has become infinite, it returns ErrOverflow.
func Cast(dst []byte, to DType, src []byte, from DType) error {
	if to == from {
		copy(dst, src)
		return nil
	}
	in, out := from.Bytes(1), to.Bytes(1)
	dst = dst[:len(src)/in*out]
	convert(dst, to, src, from)
	if to == F64 || Finite(to, dst) {
		return nil
	}
	for i := range len(src) / in {
		if v := from.decode(src[i*in:]); !math.IsInf(v, 0) && math.IsInf(to.decode(dst[i*out:]), 0) {
			return fmt.Errorf("%w: %g is too large for %v; use a wider dtype", ErrOverflow, v, to)
		}
	}
	return nil
}

func convert(dst []byte, to DType, src []byte, from DType) {
	switch {
	case to == F32 && from == BF16:
		half.WidenBFloat16(dst, src)
	case to == F32 && from == F16:
		half.WidenFloat16(dst, src)
	case to == BF16 && from == F32:
		half.NarrowBFloat16(dst, src)
	case to == F16 && from == F32:
		half.NarrowFloat16(dst, src)
	case to == F64 && from == F32:
		for i := range len(src) / 4 {
			le.PutUint64(dst[8*i:], math.Float64bits(float64(math.Float32frombits(le.Uint32(src[4*i:])))))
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
		le.PutUint16(dst, half.ToFloat16(roundToOdd(v)))
	case BF16:
		le.PutUint16(dst, half.ToBFloat16(roundToOdd(v)))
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
		return float64(half.FromFloat16(le.Uint16(src)))
	case BF16:
		return float64(half.FromBFloat16(le.Uint16(src)))
	case F32:
		return float64(math.Float32frombits(le.Uint32(src)))
	case F64:
		return math.Float64frombits(le.Uint64(src))
	case F8E5M2:
		return float64(half.FromFloat16(uint16(src[0]) << 8))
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

// widen decodes a finite 16-bit float with the given number of mantissa bits and exponent bias.
func widen(bits uint16, mantissa, bias int) float64 {
	exponent, digits := int(bits&0x7FFF)>>mantissa, int(bits)&(1<<mantissa-1)
	if exponent > 0 {
		digits |= 1 << mantissa
	}
	scale := uint64(bits>>15)<<63 | uint64(max(exponent, 1)-bias-mantissa+1023)<<52
	return float64(digits) * math.Float64frombits(scale)
}

// roundToOdd narrows v so that rounding the result again, to fewer bits, is as good as rounding once.
func roundToOdd(v float64) float32 {
	bits := math.Float32bits(float32(v))
	switch rounded := math.Abs(float64(float32(v))); {
	case rounded > math.Abs(v):
		bits = (bits - 1) | 1
	case rounded < math.Abs(v):
		bits |= 1
	}
	return math.Float32frombits(bits)
}
