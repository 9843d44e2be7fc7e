package elem

import "golang.org/x/sys/cpu"

func init() {
	if !cpu.X86.HasAVX2 {
		return
	}
	combiners[Float32][Sum], combiners[Float32][Min], combiners[Float32][Max] = sumFloat32, minFloat32, maxFloat32
	combiners[Float64][Sum], combiners[Float64][Min], combiners[Float64][Max] = sumFloat64, minFloat64, maxFloat64
	combiners[Int32][Sum], combiners[Int32][Min], combiners[Int32][Max] = sumInt32, minInt32, maxInt32
	combiners[Int64][Sum], combiners[Int64][Min], combiners[Int64][Max] = sumInt64, minInt64, maxInt64
	combiners[Uint8][Sum], combiners[Uint8][Min], combiners[Uint8][Max] = sumUint8, minUint8, maxUint8
	floatDivider = divideFloat32
}

func sumFloat32(dst, a, b *byte, n int)
func minFloat32(dst, a, b *byte, n int)
func maxFloat32(dst, a, b *byte, n int)
func sumFloat64(dst, a, b *byte, n int)
func minFloat64(dst, a, b *byte, n int)
func maxFloat64(dst, a, b *byte, n int)
func sumInt32(dst, a, b *byte, n int)
func minInt32(dst, a, b *byte, n int)
func maxInt32(dst, a, b *byte, n int)
func sumInt64(dst, a, b *byte, n int)
func minInt64(dst, a, b *byte, n int)
func maxInt64(dst, a, b *byte, n int)
func sumUint8(dst, a, b *byte, n int)
func minUint8(dst, a, b *byte, n int)
func maxUint8(dst, a, b *byte, n int)

func divideFloat32(x *byte, n int, by float32)
