package collbench

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/internal/half"
)

type elementType struct {
	size    int
	measure func(orders, *collectives.Comm) ([]float64, error)
}

var types = map[string]elementType{
	"float32":  typeWith(convert[float32]),
	"float64":  typeWith(convert[float64]),
	"int32":    typeWith(convert[int32]),
	"int64":    typeWith(convert[int64]),
	"uint8":    typeWith(convert[uint8]),
	"bfloat16": typeWith(func(n int) collectives.BFloat16 { return collectives.BFloat16(half.ToBFloat16(float32(n))) }),
	"float16":  typeWith(func(n int) collectives.Float16 { return collectives.Float16(half.ToFloat16(float32(n))) }),
}

func convert[T collectives.Element](n int) T { return T(n) }

// typeWith describes the type whose value for a whole number is given by from.
func typeWith[T collectives.Element](from func(int) T) elementType {
	size := int(unsafe.Sizeof(T(0)))
	return elementType{size, func(o orders, comm *collectives.Comm) ([]float64, error) {
		buf, err := collectives.Alloc[T](comm, slices.Max(o.Sizes)/size)
		if err != nil {
			return nil, err
		}
		w := worker[T]{o, comm.World(), reductions[o.Reduction], from, buf, buf}
		if o.Operation == AllToAll {
			w.result = make([]T, len(buf))
		}
		for _, bytes := range o.Sizes {
			if err := w.verify(bytes / size); err != nil {
				return nil, err
			}
		}
		clear(buf)
		if err := settle(comm); err != nil {
			return nil, err
		}
		return o.medians(func(bytes int) error { return w.operate(bytes / size) })
	}}
}

type worker[T collectives.Element] struct {
	orders
	group       *collectives.Group
	op          collectives.Op
	from        func(int) T
	buf, result []T
}

// operate makes one call on n elements, or for a broadcast one from each rank.
func (w *worker[T]) operate(n int) (err error) {
	switch w.Operation {
	case AllReduce:
		return collectives.AllReduce(w.group, w.buf[:n], w.op)
	case ReduceScatter:
		return collectives.ReduceScatter(w.group, w.buf[:n], w.op)
	case AllGather:
		return collectives.AllGather(w.group, w.buf[:n])
	case AllToAll:
		return collectives.AllToAll(w.group, w.result[:n], w.buf[:n])
	}
	for root := w.Workers - 1; root >= 0 && err == nil; root-- {
		err = collectives.Broadcast(w.group, w.buf[:n], root)
	}
	return err
}

// The buffers repeat a pattern, raised by one of a few levels. Every type holds its values exactly.
const period, levels = 61, 7

func input(rank, i int) int { return i%period + rank%levels }

// pattern returns one period of a function's values.
func (w *worker[T]) pattern(value func(i int) int) (values [period]T) {
	for i := range values {
		values[i] = w.from(value(i))
	}
	return values
}

// expected returns element i of this rank's result, which lies in the owner's span of n.
func (w *worker[T]) expected(n, owner, i int) (value int) {
	switch {
	case w.Operation == AllGather:
		return input(owner, i)
	case w.Operation == Broadcast:
		return input(w.Workers-1, i)
	case w.Operation == AllToAll:
		return input(owner, w.group.Span(n, w.Rank).Start+i-w.group.Span(n, owner).Start)
	case w.op == collectives.Min:
		return input(0, i)
	case w.op == collectives.Max:
		return input(min(w.Workers, levels)-1, i)
	}
	for rank := range w.Workers {
		value += input(rank, i)
	}
	return value
}

// verify checks the result of one untimed call.
func (w *worker[T]) verify(n int) error {
	mine := w.pattern(func(i int) int { return input(w.Rank, i) })
	for piece := range slices.Chunk(w.buf[:n], period) {
		copy(piece, mine[:])
	}
	if err := w.operate(n); err != nil {
		return err
	}
	for owner := range w.Workers {
		span := w.group.Span(n, owner)
		want := w.pattern(func(i int) int { return w.expected(n, owner, span.Start+i) })
		for piece := range slices.Chunk(w.result[span.Start:span.End], period) {
			if (owner == w.Rank || w.Operation != ReduceScatter) && !slices.Equal(piece, want[:len(piece)]) {
				return fmt.Errorf("%s of %d %s: in the span of rank %d, got %v, want %v", w.Operation, n, w.Type, owner, piece, want[:len(piece)])
			}
		}
	}
	return nil
}
