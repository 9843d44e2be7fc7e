package tensor

import "golang.org/x/sys/cpu"

// Each converts a positive multiple of 8 elements. Every CPU with AVX2 has F16C.

//go:noescape
func narrowF16(dst, src *byte, n int)

//go:noescape
func narrowBF16(dst, src *byte, n int)

//go:noescape
func widenF16(dst, src *byte, n int)

//go:noescape
func widenBF16(dst, src *byte, n int)

// castVectors converts the first elements, if it has a loop for the dtypes, and returns how many.
func castVectors(dst []byte, to DType, src []byte, from DType) int {
	n := len(src) / from.Bytes(1) &^ 7
	switch {
	case n == 0 || !cpu.X86.HasAVX2:
		return 0
	case from == F32 && to == F16:
		narrowF16(&dst[0], &src[0], n)
	case from == F32 && to == BF16:
		narrowBF16(&dst[0], &src[0], n)
	case from == F16 && to == F32:
		widenF16(&dst[0], &src[0], n)
	case from == BF16 && to == F32:
		widenBF16(&dst[0], &src[0], n)
	default:
		return 0
	}
	return n
}
