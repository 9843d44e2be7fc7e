package half

import (
	"encoding/binary"
	"math"
)

// A kernel converts n elements, a positive multiple of lanes. It is nil where the processor has none.
type kernel func(dst, src *byte, n int)

const lanes = 8

var bfloat16Widener, bfloat16Narrower, float16Widener, float16Narrower kernel

// run converts the whole vectors among n elements, and returns how many elements that is.
func (k kernel) run(dst, src []byte, n int) int {
	if n -= n % lanes; k == nil || n == 0 {
		return 0
	}
	k(&dst[0], &src[0], n)
	return n
}

func widen(dst, src []byte, vectors kernel, one func(uint16) float32) {
	n := len(src) / 2
	for i := vectors.run(dst[:4*n], src, n); i < n; i++ {
		binary.LittleEndian.PutUint32(dst[4*i:], math.Float32bits(one(binary.LittleEndian.Uint16(src[2*i:]))))
	}
}

func narrow(dst, src []byte, vectors kernel, one func(float32) uint16) {
	n := len(src) / 4
	for i := vectors.run(dst[:2*n], src, n); i < n; i++ {
		binary.LittleEndian.PutUint16(dst[2*i:], one(math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:]))))
	}
}

// WidenBFloat16 is FromBFloat16 for a little-endian array.
func WidenBFloat16(dst, src []byte) { widen(dst, src, bfloat16Widener, FromBFloat16) }

// NarrowBFloat16 is ToBFloat16 for a little-endian array.
func NarrowBFloat16(dst, src []byte) { narrow(dst, src, bfloat16Narrower, ToBFloat16) }

// WidenFloat16 is FromFloat16 for a little-endian array, but for the payload of a NaN.
func WidenFloat16(dst, src []byte) { widen(dst, src, float16Widener, FromFloat16) }

// NarrowFloat16 is ToFloat16 for a little-endian array, but for the payload of a NaN.
func NarrowFloat16(dst, src []byte) { narrow(dst, src, float16Narrower, ToFloat16) }
