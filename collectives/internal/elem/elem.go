// Package elem folds arrays of numbers that are held as bytes.
package elem

import (
	"fmt"

	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/internal/half"
	"github.com/waypost/waypost/internal/shm"
)

// A Type is a kind of element.
type Type uint8

// The types.
const (
	Float32 Type = iota
	Float64
	BFloat16
	Float16
	Int32
	Int64
	Uint8
)

var types = [...]struct {
	name string
	size int
}{{"float32", 4}, {"float64", 8}, {"bfloat16", 2}, {"float16", 2}, {"int32", 4}, {"int64", 8}, {"uint8", 1}}

// Size returns the bytes in one element.
func (t Type) Size() int { return types[t].size }

func (t Type) String() string {
	if int(t) >= len(types) {
		return fmt.Sprintf("type %d", t)
	}
	return types[t].name
}

// An Op combines two elements.
type Op uint8

// The operations.
const (
	Sum Op = iota
	Mean
	Min
	Max
)

func (o Op) String() string {
	if o > Max {
		return fmt.Sprintf("operation %d", o)
	}
	return [...]string{"sum", "mean", "min", "max"}[o]
}

// block is the number of elements that are accumulated at once.
const block = 512

// A Folder holds the scratch memory for folds. Its zero value is ready for use.
type Folder struct {
	floats    [][]float32
	acc, next [block]float32
	doubles   [block]float64
	ints      [block]int64
}

// Fold sets dst to ((srcs[0] op srcs[1]) op srcs[2]) and so on, element by element. All have the
// same length, and dst may be one of the srcs. 16-bit floats accumulate as float32 and integers as
// int64; each is narrowed once, at the end.
func (f *Folder) Fold(t Type, op Op, dst []byte, srcs [][]byte) {
	switch t {
	case Float32:
		f.foldFloats(op, dst, srcs)
	case Float64:
		fold[float64](f.doubles[:], op, dst, srcs)
	case Int32:
		fold[int32](f.ints[:], op, dst, srcs)
	case Int64:
		fold[int64](f.ints[:], op, dst, srcs)
	case Uint8:
		fold[uint8](f.ints[:], op, dst, srcs)
	case BFloat16:
		f.foldHalves(op, dst, srcs, half.FromBFloat16, half.ToBFloat16)
	case Float16:
		f.foldHalves(op, dst, srcs, half.FromFloat16, half.ToFloat16)
	}
}

func (f *Folder) foldFloats(op Op, dst []byte, srcs [][]byte) {
	if op == Min || op == Max {
		fold[float32](f.acc[:], op, dst, srcs)
		return
	}
	f.floats = f.floats[:0]
	for _, src := range srcs {
		f.floats = append(f.floats, shm.Slice[float32](src))
	}
	device.Sum(shm.Slice[float32](dst), f.floats)
	finish(op, shm.Slice[float32](dst), len(srcs))
}

type number interface {
	float32 | float64 | int32 | int64 | uint8
}

func fold[T, A number](scratch []A, op Op, dst []byte, srcs [][]byte) {
	out := shm.Slice[T](dst)
	for at := 0; at < len(out); at += block {
		acc := scratch[:min(block, len(out)-at)]
		for i, v := range shm.Slice[T](srcs[0])[at:][:len(acc)] {
			acc[i] = A(v)
		}
		for _, src := range srcs[1:] {
			combine(op, acc, shm.Slice[T](src)[at:])
		}
		finish(op, acc, len(srcs))
		for i, v := range acc {
			out[at+i] = T(v)
		}
	}
}

func (f *Folder) foldHalves(op Op, dst []byte, srcs [][]byte, widen func(uint16) float32, narrow func(float32) uint16) {
	out := shm.Slice[uint16](dst)
	for at := 0; at < len(out); at += block {
		acc := f.acc[:min(block, len(out)-at)]
		into := acc
		for n, src := range srcs {
			for i, v := range shm.Slice[uint16](src)[at:][:len(acc)] {
				into[i] = widen(v)
			}
			if n > 0 {
				combine(op, acc, into)
			}
			into = f.next[:]
		}
		finish(op, acc, len(srcs))
		for i, v := range acc {
			out[at+i] = narrow(v)
		}
	}
}

func combine[T, A number](op Op, acc []A, src []T) {
	src = src[:len(acc)]
	switch op {
	case Sum, Mean:
		for i, v := range src {
			acc[i] += A(v)
		}
	case Min:
		for i, v := range src {
			acc[i] = min(acc[i], A(v))
		}
	case Max:
		for i, v := range src {
			acc[i] = max(acc[i], A(v))
		}
	}
}

func finish[A number](op Op, acc []A, count int) {
	if op == Mean {
		for i := range acc {
			acc[i] /= A(count)
		}
	}
}
