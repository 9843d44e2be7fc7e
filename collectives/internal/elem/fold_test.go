package elem

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/waypost/waypost/internal/half"
	"github.com/waypost/waypost/internal/shm"
)

func isNaN(t Type, element []byte) bool {
	switch t {
	case Float32:
		return math.IsNaN(float64(shm.Slice[float32](element)[0]))
	case Float64:
		return math.IsNaN(shm.Slice[float64](element)[0])
	case BFloat16:
		return math.IsNaN(float64(half.FromBFloat16(shm.Slice[uint16](element)[0])))
	case Float16:
		return math.IsNaN(float64(half.FromFloat16(shm.Slice[uint16](element)[0])))
	}
	return false
}

// A single element is too short for a vector kernel, so folding them one by one is plain Go. Random
// bits are mixed with the bytes of zeros, infinities, NaNs and extremes.
func TestVectorsFoldLikeSingleElements(t *testing.T) {
	const n = 3*block + 13
	random := rand.New(rand.NewPCG(1, 2))
	var folder Folder
	for dtype := range Type(len(types)) {
		size, srcs := dtype.Size(), make([][]byte, 4)
		for i := range srcs {
			srcs[i] = make([]byte, n*size)
			for element := range slices.Chunk(srcs[i], size) {
				edge := random.IntN(2) == 0
				for j := range element {
					if element[j] = byte(random.Uint32()); edge {
						element[j] = []byte{0, 0, 0, 0, 0x80, 0x80, 0x7f, 0xff, 0x7c, 0xf0}[random.IntN(10)]
					}
					if edge && j < size-2 {
						element[j] = 0
					}
				}
			}
		}
		for op := range Max + 1 {
			for count := 1; count <= len(srcs); count++ {
				inPlace, got := slices.Clone(srcs[:count]), slices.Clone(srcs[count/2])
				inPlace[count/2] = got
				folder.Fold(dtype, op, got, inPlace)
				want, one := make([]byte, size), make([][]byte, count)
				for at := 0; at < len(got); at += size {
					for i := range one {
						one[i] = srcs[i][at : at+size]
					}
					folder.Fold(dtype, op, want, one)
					if got := got[at : at+size]; !bytes.Equal(got, want) && (!isNaN(dtype, got) || !isNaN(dtype, want)) {
						t.Fatalf("%v of %v %x is %x in a vector and %x alone", op, dtype, one, got, want)
					}
				}
			}
		}
	}
}
