package model

import (
	"math"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/waypost/waypost/sharding"
)

// A Param describes one trained tensor. Its initial values are normally
// distributed, or all equal to Mean if Std is zero.
type Param struct {
	Name      string // as in Hugging Face
	Shape     []int
	Mean, Std float32
}

// Size returns the number of elements.
func (p Param) Size() int { return sharding.Elements(p.Shape) }

// Fill sets dst to the initial values from element offset on. A value is a pure
// function of the seed, the name and the element's index, so shards filled apart
// equal a tensor filled whole.
func (p Param) Fill(dst []float32, seed uint64, offset int) {
	if p.Std == 0 {
		for i := range dst {
			dst[i] = p.Mean
		}
		return
	}
	// Element i is output i of a SplitMix64 stream, put through the inverse of
	// the normal distribution: interpolated, except in the tails.
	const gamma = 0x9e3779b97f4a7c15
	table := quantiles()
	state := xxh3.HashStringSeed(p.Name, seed) + uint64(offset)*gamma
	for i := range dst {
		state += gamma
		h := (state ^ state>>30) * 0xbf58476d1ce4e5b9
		u := uint32((h ^ h>>27) * 0x94d049bb133111eb >> 32)
		var z float32
		if cell := u >> fractionBits; cell-tailCells < cells-2*tailCells {
			z = table[cell].start + float32(table[cell].slope*float32(int32(u&(1<<fractionBits-1))))
		} else {
			z = quantile((float64(u) + 0.5) / (1 << 32))
		}
		dst[i] = p.Mean + float32(p.Std*z)
	}
}

// FillBox is Fill for a box of the tensor.
func (p Param) FillBox(dst []float32, seed uint64, box sharding.Box) {
	// The box is runs of neighbours, which span the dimensions from last on.
	last := len(p.Shape) - 1
	for last > 0 && box.Shape[last] == p.Shape[last] {
		last--
	}
	run := sharding.Elements(box.Shape[last:])
	for at := 0; at < len(dst); at += run {
		offset, stride, index := 0, 1, at
		for d, size := range slices.Backward(p.Shape) {
			offset += (box.Offset[d] + index%box.Shape[d]) * stride
			stride, index = stride*size, index/box.Shape[d]
		}
		p.Fill(dst[at:at+run], seed, offset)
	}
}

const (
	fractionBits = 21
	cells        = 1 << (32 - fractionBits)
	tailCells    = 4
)

type line struct{ start, slope float32 }

var quantiles = sync.OnceValue(func() *[cells]line {
	var table [cells]line
	for i := tailCells; i < cells-tailCells; i++ {
		start, end := quantile(float64(i)/cells), quantile(float64(i+1)/cells)
		table[i] = line{start, (end - start) / (1 << fractionBits)}
	}
	return &table
})

func quantile(p float64) float32 { return float32(math.Sqrt2 * math.Erfinv(2*p-1)) }
