package collectives

import (
	"github.com/waypost/waypost/collectives/internal/elem"
	"github.com/waypost/waypost/internal/shm"
)

// BFloat16 holds the bits of a bfloat16 number.
type BFloat16 uint16

// Float16 holds the bits of an IEEE 754 half-precision number.
type Float16 uint16

// An Element is a type that collectives work on.
type Element interface {
	float32 | float64 | BFloat16 | Float16 | int32 | int64 | uint8
}

func typeOf[T Element]() elem.Type {
	switch any(T(0)).(type) {
	case float32:
		return elem.Float32
	case float64:
		return elem.Float64
	case BFloat16:
		return elem.BFloat16
	case Float16:
		return elem.Float16
	case int32:
		return elem.Int32
	case int64:
		return elem.Int64
	}
	return elem.Uint8
}

// An Op is a reduction. 16-bit floats accumulate as float32 and are rounded once. Integer sums wrap.
type Op uint8

// The reductions.
const (
	Sum  = Op(elem.Sum)
	Mean = Op(elem.Mean) // the sum, divided once; for integers, rounded towards zero
	Min  = Op(elem.Min)  // NaN if any value is
	Max  = Op(elem.Max)  // NaN if any value is
)

func requestFor[T Element](g *Group, kind kind, op Op, buf []T) request {
	return request{group: g, call: call{kind: kind, dtype: typeOf[T](), op: elem.Op(op), elements: len(buf)}, buf: shm.Bytes(buf)}
}

// Barrier returns once every rank of the group has called it.
func (g *Group) Barrier() error { return g.comm.do(request{group: g}) }

// AllReduce replaces every rank's buf, which is from Alloc, with the reduction of them all.
func AllReduce[T Element](g *Group, buf []T, op Op) error {
	return g.comm.do(requestFor(g, allReduce, op, buf))
}

// ReduceScatter is AllReduce for only this rank's Span of buf. The rest of buf stays as it is.
func ReduceScatter[T Element](g *Group, buf []T, op Op) error {
	r := requestFor(g, reduceScatter, op, buf)
	r.arg, r.first = g.Size(), 1
	return g.comm.do(r)
}

// AllGather copies each rank's Span of buf, which is from Alloc, to all the others.
func AllGather[T Element](g *Group, buf []T) error {
	return g.comm.do(requestFor(g, allGather, Sum, buf))
}

// Broadcast copies buf, which is from Alloc, from the group's rank root to all the others.
func Broadcast[T Element](g *Group, buf []T, root int) error {
	r := requestFor(g, broadcast, Sum, buf)
	r.arg = root
	return g.comm.do(r)
}

// AllToAll cuts src, which is from Alloc, into Size equal blocks. Block j of rank i's src becomes
// block i of rank j's dst, which may be any other memory of the same length.
func AllToAll[T Element](g *Group, dst, src []T) error {
	r := requestFor(g, allToAll, Sum, src)
	r.dst = shm.Bytes(dst)
	return g.comm.do(r)
}

// A Part is one tensor of a Gather or a Fold.
type Part struct {
	Full  []float32 // the whole tensor, from Alloc
	Spans []Span    // each rank's share of Full, by rank in the group; in any order, and may be empty
	Shard []float32 // this rank's share: either exactly its span of Full, or any other memory
}

// Gather sets Full[Spans[r]] on every rank to rank r's Shard, for all parts at once. The spans
// must not overlap. Elements in no span stay as they are.
func (g *Group) Gather(parts []Part) error { return g.comm.do(g.gatherRequest(parts)) }

// Fold adds this rank's span of the first contributors ranks' Full to Shard, for all parts at once:
//
//	Shard = ((Shard + Full₀) + Full₁) + ...
//
// If first is true the old Shard is left out, or with no contributors zeroed. Spans may overlap,
// except that of a rank whose Shard lies in its Full.
func (g *Group) Fold(parts []Part, contributors int, first bool) error {
	return g.comm.do(g.foldRequest(parts, contributors, first))
}

// StartGather starts a Gather. Leave parts and their memory alone until Wait returns.
func (g *Group) StartGather(parts []Part) Pending { return g.comm.start(g.gatherRequest(parts)) }

// StartFold starts a Fold. Leave parts and their memory alone until Wait returns.
func (g *Group) StartFold(parts []Part, contributors int, first bool) Pending {
	return g.comm.start(g.foldRequest(parts, contributors, first))
}

func (g *Group) gatherRequest(parts []Part) request {
	r := request{group: g, call: call{kind: gather, parts: len(parts)}, list: parts}
	for i := range parts {
		r.elements += len(parts[i].Full)
	}
	return r
}

func (g *Group) foldRequest(parts []Part, contributors int, first bool) request {
	r := g.gatherRequest(parts)
	r.kind, r.arg = fold, contributors
	if first {
		r.first = 1
	}
	return r
}
