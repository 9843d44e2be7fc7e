package tensor

import (
	"errors"
	"fmt"
	"math"
	"testing"

	"github.com/waypost/waypost/sharding"
)

func Example() {
	// Rank 1 of 2 holds the last of three rows.
	t := Of([]float32{5, 6}, 3, 2).With(sharding.Shard(0, "fsdp"))
	shards, err := t.Local(sharding.Mesh{{Name: "fsdp", Size: 2}}, 1)
	fmt.Println(t.DType, shards[0].Box, View[float32](shards[0].Data), err)
	// Output: F32 [2:3, 0:2] [5 6] <nil>
}

func widened(from DType, bits uint64) float64 {
	var value [1]float64
	_ = Cast(Bytes(value[:]), F64, le.AppendUint64(nil, bits)[:from.Bytes(1)], from)
	return value[0]
}

func narrowed(to DType, value float64) uint64 {
	var bits [8]byte
	_ = Cast(bits[:], to, Bytes([]float64{value}), F64)
	return le.Uint64(bits[:])
}

func TestKnownValues(t *testing.T) {
	for _, test := range []struct {
		dtype DType
		bits  uint64
		want  float64
	}{
		{Bool, 1, 1}, {U8, 255, 255}, {I8, 255, -1}, {U16, 65535, 65535}, {I16, 65535, -1},
		{U32, 1 << 31, 1 << 31}, {I32, 1 << 31, -1 << 31}, {U64, 1 << 63, 1 << 63}, {I64, 1 << 63, -1 << 63},
		{F16, 0x7BFF, 65504}, {BF16, 0xC049, -3.140625}, {F32, 0x3FC00000, 1.5},
		{F8E5M2, 0x7B, 57344}, {F8E5M2, 0xFC, math.Inf(-1)}, {F8E4M3, 0x7E, 448}, {F8E4M3, 0x81, -0x1p-9},
		{F8E4M3FNUZ, 0x7F, 240}, {F8E5M2FNUZ, 0x7F, 57344}, {F8E5M2FNUZ, 1, 0x1p-17}, {F8E8M0, 0, 0x1p-127}, {F8E8M0, 128, 2},
	} {
		if got := widened(test.dtype, test.bits); got != test.want {
			t.Errorf("%v %#x is %v, want %v", test.dtype, test.bits, got, test.want)
		}
	}
}

func TestNarrowingRoundsOnce(t *testing.T) {
	for dtype, infinity := range map[DType]uint64{F16: 0x7C00, BF16: 0x7F80} {
		for bits := range infinity - 1 {
			middle := (widened(dtype, bits) + widened(dtype, bits+1)) / 2
			below, tie, above := narrowed(dtype, math.Nextafter(middle, 0)), narrowed(dtype, -middle), narrowed(dtype, math.Nextafter(middle, 1e300))
			if below != bits || tie != 0x8000|(bits+bits&1) || above != bits+1 {
				t.Fatalf("%v after %#x: got %#x, %#x, %#x", dtype, bits, below, tie, above)
			}
		}
		if narrowed(dtype, 1e300) != infinity || !math.IsNaN(widened(dtype, narrowed(dtype, math.NaN()))) {
			t.Errorf("%v loses infinity or NaN", dtype)
		}
	}
}

func TestFinite(t *testing.T) {
	for dtype, want := range map[DType]int{
		I16: 0, F16: 2 << 10, BF16: 2 << 7, F32: 2 << 7, C64: 2 << 7, F64: 2 << 4,
		F8E5M2: 8, F8E4M3: 2, F8E8M0: 1, F8E4M3FNUZ: 1, F8E5M2FNUZ: 1,
	} {
		// Each pattern of the top bits goes in another place, of the vector loop or of its tail.
		width, top, got := dtype.Bytes(1), min(dtype.Bits(), 16), 0
		for pattern := range 1 << top {
			bits, data := uint64(pattern)<<(dtype.Bits()-top), make([]byte, 296)
			copy(data[pattern*7%(len(data)/width)*width:], le.AppendUint64(nil, bits)[:width])
			if !Finite(dtype, data) {
				got++
			}
			if dtype != C64 && Finite(dtype, data) != (math.Abs(widened(dtype, bits)) <= math.MaxFloat64) {
				t.Fatalf("%v %#x is judged wrongly", dtype, bits)
			}
		}
		if got != want {
			t.Errorf("%v has %d patterns that are not finite, want %d", dtype, got, want)
		}
	}
}

func TestCastReportsOverflow(t *testing.T) {
	for _, test := range []struct {
		to, from     DType
		fits, beyond float64
	}{
		{F16, F32, 65519, 65520}, {F16, BF16, -65280, -65536}, {F16, F64, 65519.9, 1e300},
		{BF16, F32, 3.39e38, math.MaxFloat32}, {F32, F64, math.MaxFloat32, 1e39},
	} {
		for at := range 37 { // in the vector loop and in its tail
			values, src, dst := make([]float64, 37), make([]byte, test.from.Bytes(37)), make([]byte, test.to.Bytes(37))
			values[(at+1)%37], values[(at+2)%37] = math.Inf(-1), math.NaN()
			for value, want := range map[float64]error{test.fits: nil, test.beyond: ErrOverflow} {
				values[at] = value
				if err := errors.Join(Cast(src, test.from, Bytes(values), F64), Cast(dst, test.to, src, test.from)); !errors.Is(err, want) {
					t.Fatalf("%v %g as %v: got %v, want %v", test.from, value, test.to, err, want)
				}
			}
		}
	}
}
