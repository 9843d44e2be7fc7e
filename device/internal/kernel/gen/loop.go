package main

import (
	"fmt"
	"slices"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// lanes is kernel.Lanes: a sweep takes this many elements a turn, in parts()
// registers.
const lanes = 16

func parts() int { return lanes / width }

var labels int

func newLabel() operand.LabelRef {
	labels++
	return operand.LabelRef(fmt.Sprint("l", labels))
}

func place(l operand.LabelRef) { build.Label(string(l)) }

// unless emits body, skipped if jump is taken.
func unless(jump func(op), body func()) {
	end := newLabel()
	jump(end)
	body()
	place(end)
}

// loop emits body, repeated while jump is taken after it.
func loop(jump func(op), body func()) {
	start := newLabel()
	place(start)
	body()
	jump(start)
}

// countDown repeats body n > 0 times, and uses n up.
func countDown(n gp, body func()) {
	loop(build.JNZ, func() {
		body()
		build.DECQ(n)
	})
}

func fetch(c gotypes.Component) gp {
	r := build.GP64()
	build.Load(c, r)
	return r
}

func integer(arg string) gp { return fetch(build.Param(arg)) }
func base(arg string) gp    { return fetch(build.Param(arg).Base()) }
func length(arg string) gp  { return fetch(build.Param(arg).Len()) }

// stride loads a count of elements as bytes.
func stride(arg string) gp {
	r := integer(arg)
	build.SHLQ(operand.U8(2), r)
	return r
}

func clone(r op) gp {
	c := build.GP64()
	build.MOVQ(r, c)
	return c
}

func at(p gp, element int) mem { return mem{Base: p, Disp: 4 * element} }

// A mask selects the first few of lanes elements. It points into a table of set
// words followed by clear ones. With AVX-512 it is in K1 as well, so only one
// mask can be in use.
type mask struct{ window gp }

func newMask(count gp) mask {
	m := mask{build.GP64()}
	build.LEAQ(words("window", append(slices.Repeat([]uint32{1<<32 - 1}, lanes), make([]uint32, lanes)...)...).Offset(4*lanes), m.window)
	back := clone(count)
	build.SHLQ(operand.U8(2), back)
	build.SUBQ(back, m.window)
	if wide() {
		build.VPMOVD2M(m.part(0), reg.K1)
	}
	return m
}

func (m mask) part(i int) vec { return load(at(m.window, i*width)) }

// A cursor is one register's worth of a row. If mask is set, lanes outside it
// load as zero and are not stored.
type cursor struct {
	index gp
	part  int
	mask  *mask
}

func (c cursor) at(p gp) mem       { return at(p, c.part*width).Idx(c.index, 4) }
func (c cursor) load(p gp) vec     { return c.read(c.at(p)) }
func (c cursor) store(p gp, v vec) { c.write(c.at(p), v) }

func (c cursor) read(m mem) vec {
	if c.mask == nil {
		return load(m)
	}
	v := newVec()
	if wide() {
		build.VMOVUPS_Z(m, reg.K1, v)
	} else {
		build.VMASKMOVPS(m, c.mask.part(c.part), v)
	}
	return v
}

func (c cursor) write(m mem, v vec) {
	switch {
	case c.mask == nil:
		build.VMOVUPS(v, m)
	case wide():
		build.VMOVUPS(v, reg.K1, m)
	default:
		build.VMASKMOVPS(v, c.mask.part(c.part), m)
	}
}

// keep zeroes the lanes of v that lie past the row's end.
func (c cursor) keep(v vec) vec {
	if c.mask == nil {
		return v
	}
	return and(v, c.mask.part(c.part))
}

// loadLow is load with minus infinity past the row's end.
func (c cursor) loadLow(p gp) vec {
	if c.mask == nil {
		return c.load(p)
	}
	return xor(c.load(p), apply(build.VANDNPS, minusInfinity(), c.mask.part(c.part)))
}

func minusInfinity() vec { return bits(0xff800000) }

// A row is a length, split into whole turns and a masked tail.
type row struct {
	n, whole gp
	tail     mask
}

func newRow(n gp) row {
	whole, rest := clone(n), clone(n)
	build.ANDQ(operand.I8(-lanes), whole)
	build.SUBQ(whole, rest)
	return row{n, whole, newMask(rest)}
}

// sweep emits body for every element of the row. The tail is the same code as the
// rest, under a mask, and so rounds alike.
func (r row) sweep(body func(cursor)) {
	index := build.GP64()
	turn := func(m *mask) {
		for part := range parts() {
			body(cursor{index, part, m})
		}
	}
	build.XORQ(index, index)
	build.CMPQ(index, r.whole)
	unless(build.JEQ, func() {
		loop(build.JLT, func() {
			turn(nil)
			build.ADDQ(operand.U8(lanes), index)
			build.CMPQ(index, r.whole)
		})
	})
	build.CMPQ(index, r.n)
	unless(build.JEQ, func() { turn(&r.tail) })
}

// next moves pointers on by the row's length.
func (r row) next(pointers ...gp) {
	for _, p := range pointers {
		build.LEAQ(mem{Base: p, Index: r.n, Scale: 4}, p)
	}
}
