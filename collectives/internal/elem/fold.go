package elem

import (
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/internal/half"
	"github.com/waypost/waypost/internal/shm"
)

// block is the number of elements that are accumulated at once.
const block = 1024

// A Folder holds the scratch memory for folds. Its zero value is ready for use.
type Folder struct {
	floats    [][]float32
	acc, next [block]int64 // of any type
}

// Fold sets dst to ((srcs[0] op srcs[1]) op srcs[2]) and so on, element by element. All have the
// same length, and dst may be one of the srcs. 16-bit floats accumulate as float32, and the
// integers of a mean as int64; each is narrowed once, at the end.
func (f *Folder) Fold(t Type, op Op, dst []byte, srcs [][]byte) {
	if t == Float32 && op <= Mean {
		f.sumFloats(op, dst, srcs)
		return
	}
	wide, widen, narrow := accumulator(t, op)
	for at := 0; at < len(dst); at += block * t.Size() {
		out := dst[at:min(at+block*t.Size(), len(dst))]
		size := len(out) / t.Size() * wide.Size()
		acc, next := shm.Bytes(f.acc[:])[:size], shm.Bytes(f.next[:])[:size]
		sofar := srcs[0][at:][:len(out)]
		if wide != t {
			widen(acc, sofar)
			sofar = acc
		}
		for i, src := range srcs[1:] {
			operand, into := src[at:][:len(out)], acc
			if wide != t {
				widen(next, operand)
				operand = next
			} else if i == len(srcs)-2 {
				into = out
			}
			combine(wide, op, into, sofar, operand)
			sofar = into
		}
		if wide == t {
			acc = out
			if len(srcs) == 1 {
				copy(out, sofar)
			}
		}
		if op == Mean {
			divide(wide, acc, len(srcs))
		}
		if wide != t {
			narrow(out, acc)
		}
	}
}

// sumFloats is the trainer's case, for which device has a kernel that takes all sources at once.
func (f *Folder) sumFloats(op Op, dst []byte, srcs [][]byte) {
	f.floats = f.floats[:0]
	for _, src := range srcs {
		f.floats = append(f.floats, shm.Slice[float32](src))
	}
	device.Sum(shm.Slice[float32](dst), f.floats)
	if op == Mean {
		for at := 0; at < len(dst); at += 4 * block {
			divide(Float32, dst[at:min(at+4*block, len(dst))], len(srcs))
		}
	}
}

// accumulator returns the type in which t is folded and, if that is another, the ways there and back.
func accumulator(t Type, op Op) (wide Type, widen, narrow func(dst, src []byte)) {
	switch {
	case t == BFloat16:
		return Float32, half.WidenBFloat16, half.NarrowBFloat16
	case t == Float16:
		return Float32, half.WidenFloat16, half.NarrowFloat16
	case t == Int32 && op == Mean:
		return Int64, convert[int64, int32], convert[int32, int64]
	case t == Uint8 && op == Mean:
		return Int64, convert[int64, uint8], convert[uint8, int64]
	}
	return t, nil, nil
}

type number interface {
	float32 | float64 | int32 | int64 | uint8
}

func convert[To, From number](dst, src []byte) {
	out := shm.Slice[To](dst)
	for i, v := range shm.Slice[From](src) {
		out[i] = To(v)
	}
}

// A kernel works on n bytes, which are whole vectors. Plain Go does the rest, and everything where the
// processor has no kernels.
var (
	combiners    [len(types)][Max + 1]func(dst, a, b *byte, n int)
	floatDivider func(x *byte, n int, by float32)
)

const vectorBytes = 32

// combine sets dst to a op b. It may be either of them.
func combine(t Type, op Op, dst, a, b []byte) {
	if op == Mean {
		op = Sum
	}
	if kernel, n := combiners[t][op], len(dst)&^(vectorBytes-1); kernel != nil && n > 0 {
		kernel(&dst[0], &a[0], &b[0], n)
		dst, a, b = dst[n:], a[n:], b[n:]
	}
	switch t {
	case Float32:
		combineAs[float32](op, dst, a, b)
	case Float64:
		combineAs[float64](op, dst, a, b)
	case Int32:
		combineAs[int32](op, dst, a, b)
	case Int64:
		combineAs[int64](op, dst, a, b)
	case Uint8:
		combineAs[uint8](op, dst, a, b)
	}
}

func combineAs[T number](op Op, dst, a, b []byte) {
	out := shm.Slice[T](dst)
	x, y := shm.Slice[T](a)[:len(out)], shm.Slice[T](b)[:len(out)]
	switch op {
	case Sum:
		for i := range out {
			out[i] = x[i] + y[i]
		}
	case Min:
		for i := range out {
			out[i] = min(x[i], y[i])
		}
	case Max:
		for i := range out {
			out[i] = max(x[i], y[i])
		}
	}
}

func divide(t Type, x []byte, count int) {
	switch t {
	case Float32:
		if n := len(x) &^ (vectorBytes - 1); floatDivider != nil && n > 0 {
			floatDivider(&x[0], n, float32(count))
			x = x[n:]
		}
		divideAs[float32](x, count)
	case Float64:
		divideAs[float64](x, count)
	case Int64:
		divideAs[int64](x, count)
	}
}

func divideAs[T number](x []byte, count int) {
	values := shm.Slice[T](x)
	for i := range values {
		values[i] /= T(count)
	}
}
