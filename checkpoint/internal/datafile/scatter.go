package datafile

import (
	"fmt"

	"github.com/waypost/waypost/checkpoint/internal/safetensors"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
)

// scatter copies the elements that an entry shares with a target, as equally long runs of bytes.
type scatter struct {
	from, to tensor.DType
	data     []byte // the target's
	src, dst int    // of the first run
	run      int    // in the entry's bytes
	loops    []loop // innermost first
}

type loop struct{ count, src, dst int }

func newScatter(e *safetensors.Entry, t *Target) (scatter, error) {
	s := scatter{from: e.DType, to: t.DType, data: t.Data, run: 1}
	srcStride, dstStride, contiguous := 1, 1, true
	for d := len(e.Box.Shape) - 1; d >= 0; d-- {
		start := max(e.Box.Offset[d], t.Box.Offset[d])
		count := min(e.Box.Offset[d]+e.Box.Shape[d], t.Box.Offset[d]+t.Box.Shape[d]) - start
		s.src += (start - e.Box.Offset[d]) * srcStride
		s.dst += (start - t.Box.Offset[d]) * dstStride
		if contiguous {
			s.run *= count
			contiguous = count == e.Box.Shape[d] && count == t.Box.Shape[d]
		} else if count > 1 {
			s.loops = append(s.loops, loop{count, srcStride, dstStride})
		}
		srcStride, dstStride = srcStride*e.Box.Shape[d], dstStride*t.Box.Shape[d]
	}
	packs := true
	toBytes := func(dtype tensor.DType, n *int) { packs, *n = packs && dtype.Packs(*n), dtype.Bytes(*n) }
	toBytes(s.from, &s.src)
	toBytes(s.from, &s.run)
	toBytes(s.to, &s.dst)
	for i := range s.loops {
		toBytes(s.from, &s.loops[i].src)
		toBytes(s.to, &s.loops[i].dst)
	}
	if !packs {
		return s, fmt.Errorf("%q: box %v cuts the stored box %v of %v inside a byte", e.Name, t.Box, e.Box, e.DType)
	}
	return s, nil
}

// span returns the entry's bytes from the start of the first run to the end of the last.
func (s *scatter) span() (start, end int) {
	end = s.src + s.run
	for _, l := range s.loops {
		end += (l.count - 1) * l.src
	}
	return s.src, end
}

// each calls visit with the part of each run that lies in bytes [start, end) of the entry, until it
// returns false.
func (s *scatter) each(start, end int, visit func(src, dst, n int) bool) {
	var indexes [sharding.MaxDims]int
	src, dst := s.src, s.dst
	for i := len(s.loops) - 1; i >= 0; i-- {
		l := s.loops[i]
		indexes[i] = min(max(start-src, 0)/l.src, l.count-1)
		src, dst = src+indexes[i]*l.src, dst+indexes[i]*l.dst
	}
	for src < end {
		if from, to := max(src, start), min(src+s.run, end); from < to {
			skipped := 0
			if from > src {
				skipped = s.converted(from - src)
			}
			if !visit(from, dst+skipped, to-from) {
				return
			}
		}
		for i := 0; ; i++ {
			if i == len(s.loops) {
				return
			}
			l := &s.loops[i]
			if indexes[i]++; indexes[i] < l.count {
				src, dst = src+l.src, dst+l.dst
				break
			}
			src, dst, indexes[i] = src-(l.count-1)*l.src, dst-(l.count-1)*l.dst, 0
		}
	}
}

// converted returns the size in the target of n bytes of the entry.
func (s *scatter) converted(n int) int { return n * s.to.Bits() / s.from.Bits() }

// touches reports whether any run has a byte in [start, end).
func (s *scatter) touches(start, end int) (found bool) {
	s.each(start, end, func(_, _, _ int) bool { found = true; return false })
	return found
}

// direct returns the target's memory for bytes [start, end) if they go there unchanged, in one piece.
func (s *scatter) direct(start, end int) (memory []byte) {
	s.each(start, end, func(_, dst, n int) bool {
		if s.from == s.to && n == end-start {
			memory = s.data[dst : dst+n]
		}
		return false
	})
	return memory
}

// copy hands out block, which starts at byte start of the entry.
func (s *scatter) copy(block []byte, start int) (err error) {
	s.each(start, start+len(block), func(src, dst, n int) bool {
		if run := block[src-start:][:n]; s.from == s.to {
			copy(s.data[dst:], run)
		} else {
			err = tensor.Cast(s.data[dst:], s.to, run, s.from)
		}
		return err == nil
	})
	return err
}
