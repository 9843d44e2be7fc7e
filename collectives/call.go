package collectives

import (
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/waypost/waypost/collectives/internal/elem"
)

type kind uint8

const (
	barrier kind = iota
	allReduce
	reduceScatter
	allGather
	allToAll
	broadcast
	gather
	fold
)

// A call is what every rank of a group must agree on. It is compared in shared memory and sent
// as it is between hosts, so it has no padding; all supported machines are little-endian.
type call struct {
	kind     kind
	dtype    elem.Type
	op       elem.Op
	first    uint8 // 1 if a fold starts afresh
	ranks    uint32
	group    digest
	spans    digest
	elements int
	parts    int
	arg      int // the root, or the number of contributors
}

func (c *call) bytes() []byte { return (*[unsafe.Sizeof(call{})]byte)(unsafe.Pointer(c))[:] }

func (c call) String() string {
	data := fmt.Sprintf("%d %v", c.elements, c.dtype)
	switch c.kind {
	case barrier:
		return "barrier"
	case allReduce:
		return fmt.Sprintf("all-reduce(%v, %s)", c.op, data)
	case reduceScatter:
		return fmt.Sprintf("reduce-scatter(%v, %s)", c.op, data)
	case allGather:
		return fmt.Sprintf("all-gather(%s)", data)
	case allToAll:
		return fmt.Sprintf("all-to-all(%s)", data)
	case broadcast:
		return fmt.Sprintf("broadcast(%s, root %d)", data, c.arg)
	case gather:
		return fmt.Sprintf("gather(%d parts, %s)", c.parts, data)
	case fold:
		return fmt.Sprintf("fold(%d parts, %s, %d contributors, first %t)", c.parts, data, c.arg, c.first != 0)
	}
	return "an unknown collective"
}

// mismatch shows two ranks' calls.
func mismatch(rank int, mine call, peer int, theirs call) *Error {
	note := ""
	if mine.group != theirs.group {
		note = fmt.Sprintf(", on different groups (of %d and %d ranks)", mine.ranks, theirs.ranks)
	} else if mine.String() == theirs.String() {
		note = ", with different spans or lengths of parts"
	}
	return newError(Mismatch, rank, []int{min(rank, peer), max(rank, peer)}, "rank %d called %v but rank %d called %v%s", rank, mine, peer, theirs, note)
}

// A digest stands for a list of numbers. It guards against mistakes, not against malice.
type digest uint64

func (d digest) with(n int) digest {
	return digest(bits.RotateLeft64((uint64(d)+1^uint64(n))*0x9e3779b97f4a7c15, 29))
}

func (d digest) withText(text string) digest {
	for i := range len(text) {
		d = d.with(int(text[i]))
	}
	return d
}
