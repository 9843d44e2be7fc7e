package inspect

import (
	"bytes"
	"context"
	"math"
	"math/bits"
	"slices"
	"sync"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/checkpoint/internal/parallel"
	"github.com/waypost/waypost/checkpoint/tensor"
)

// Distance says by how much two tensors differ.
type Distance struct {
	// Differing counts the elements whose bits differ, among Total. So 0 differs from -0, and a
	// NaN equals itself.
	Differing int `json:"differing"`
	Total     int `json:"total"`
	// First is the index of the first of them.
	First []int `json:"first"`
	// MaxAbs is the largest |a-b|, and MaxRel the largest |a-b| / max(|a|, |b|). They are NaN if a
	// NaN is among the differing elements, or the dtype is complex or narrower than a byte.
	MaxAbs checkpoint.Metric `json:"max_abs"`
	MaxRel checkpoint.Metric `json:"max_rel"`
}

const (
	// chunkSize is a multiple of the checksum block, and of three bytes, which hold four 6-bit floats.
	chunkSize = 3 << 20
	batch     = 1024 // elements that are widened at once
	comparers = 6
)

// A pair is two tensors of one dtype and shape.
type pair struct {
	Difference
	dtype tensor.DType
	shape []int
	read  [2]tensor.Source
	size  [2]int
	mu    sync.Mutex // guards Distance
}

// measure fills in the pairs' distances.
func measure(ctx context.Context, pairs []*pair, progress convert.Progress) error {
	type chunk struct {
		*pair
		offset int
	}
	var tasks [][]chunk // each of about a chunk's bytes
	total, filled := 0, chunkSize
	for _, p := range pairs {
		for offset := 0; offset < p.size[0]; offset += chunkSize {
			if filled >= chunkSize {
				tasks, filled = append(tasks, nil), 0
			}
			tasks[len(tasks)-1] = append(tasks[len(tasks)-1], chunk{p, offset})
			filled += min(chunkSize, p.size[0]-offset)
		}
		total += p.size[0]
	}
	advance := progress.Of(int64(total))
	buffers := make(chan *[2][chunkSize]byte, comparers)
	for range min(comparers, len(tasks)) {
		buffers <- new([2][chunkSize]byte)
	}
	return parallel.Each(ctx, comparers, len(tasks), func(ctx context.Context, i int) error {
		buffer, done := <-buffers, 0
		defer func() { buffers <- buffer }()
		for _, c := range tasks[i] {
			n := min(chunkSize, c.size[0]-c.offset)
			for side, read := range c.read {
				if err := read(ctx, buffer[side][:n], c.offset); err != nil {
					return err
				}
			}
			if a, b := buffer[0][:n], buffer[1][:n]; !bytes.Equal(a, b) {
				c.merge(compare(c.dtype, a, b), c.offset*8/c.dtype.Bits())
			}
			done += n
		}
		advance(int64(done))
		return nil
	})
}

// tally is the distance within one chunk.
type tally struct {
	differing, first int
	maxAbs, maxRel   float64
}

func (t *tally) count(element int) {
	if t.differing++; t.differing == 1 {
		t.first = element
	}
}

func compare(dtype tensor.DType, a, b []byte) tally {
	switch {
	case dtype == tensor.F32 || dtype == tensor.F16 || dtype == tensor.BF16:
		return compareAs[float32](tensor.F32, dtype, a, b)
	case tensor.CanCast(tensor.F64, dtype):
		return compareAs[float64](tensor.F64, dtype, a, b)
	}
	return compareBits(dtype.Bits(), a, b)
}

// compareAs measures in T, whose dtype is wide.
func compareAs[T float32 | float64](wide, dtype tensor.DType, a, b []byte) (t tally) {
	width, n := dtype.Bytes(1), min(batch, len(a)/dtype.Bytes(1))
	x, y := make([]T, n), make([]T, n)
	for start := 0; start < len(a); start += batch * width {
		a, b := a[start:min(start+batch*width, len(a))], b[start:min(start+batch*width, len(a))]
		if bytes.Equal(a, b) {
			continue
		}
		_ = tensor.Cast(tensor.Bytes(x), wide, a, dtype) // nothing is too large for it
		_ = tensor.Cast(tensor.Bytes(y), wide, b, dtype)
		for i, n := 0, len(a)/width; i < n; i++ {
			if t.differing > 0 {
				run := ordinary(x[i:n], y[i:n], t.maxAbs, t.maxRel)
				if t.differing, i = t.differing+run, i+run; i == n {
					break
				}
			}
			x, y := float64(x[i]), float64(y[i])
			gap := math.Abs(x - y)
			// Equal or unordered values may have either the same bits or others.
			if !(gap > 0) && bytes.Equal(a[i*width:][:width], b[i*width:][:width]) {
				continue
			}
			if t.count(start/width + i); gap != 0 {
				t.maxAbs, t.maxRel = max(t.maxAbs, gap), max(t.maxRel, relative(gap, x, y))
			}
		}
	}
	return t
}

// ordinary returns how many leading elements plainly differ and set no record. Most are such,
// and telling needs no division.
func ordinary[T float32 | float64](xs, ys []T, maxAbs, maxRel float64) int {
	maxRel *= 1 - 0x1p-50 // so that rounding hides no record
	ys = ys[:len(xs)]
	for i := range xs {
		x, y := float64(xs[i]), float64(ys[i])
		gap := math.Abs(x - y)
		larger := math.Float64frombits(max(math.Float64bits(x)<<1, math.Float64bits(y)<<1) >> 1)
		if !(gap > 0 && gap <= maxAbs && gap < maxRel*larger) {
			return i
		}
	}
	return len(xs)
}

func relative(gap, x, y float64) float64 {
	if math.IsInf(gap, 0) {
		return gap
	}
	return gap / max(math.Abs(x), math.Abs(y))
}

// compareBits counts the differing elements of a dtype that has no real value to measure by.
// Narrow elements are packed from the lowest bit up.
func compareBits(width int, a, b []byte) tally {
	t, last := tally{maxAbs: math.NaN(), maxRel: math.NaN()}, -1
	for i := range a {
		for changed := a[i] ^ b[i]; changed != 0; changed &= changed - 1 {
			if element := (8*i + bits.TrailingZeros8(changed)) / width; element != last {
				t.count(element)
				last = element
			}
		}
	}
	return t
}

// merge adds the tally of the chunk that begins at the given element.
func (p *pair) merge(t tally, start int) {
	first, rest := make([]int, len(p.shape)), start+t.first
	for d, size := range slices.Backward(p.shape) {
		first[d], rest = rest%size, rest/size
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.Differing == 0 || slices.Compare(first, p.First) < 0 {
		p.First = first
	}
	p.Differing += t.differing
	p.MaxAbs, p.MaxRel = max(p.MaxAbs, checkpoint.Metric(t.maxAbs)), max(p.MaxRel, checkpoint.Metric(t.maxRel))
}
