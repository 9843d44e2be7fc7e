package main

import (
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

func softmax() {
	kernel("Softmax", "func(x []float32) (top, sum float32)", func() {
		x, r := base("x"), newRow(length("x"))
		tops := vectors(parts(), minusInfinity)
		r.sweep(func(c cursor) { build.VMAXPS(c.loadLow(x), tops[c.part], tops[c.part]) })
		top, sums := reduce(build.VMAXPS, tops, 4), vectors(parts(), zero)
		r.sweep(func(c cursor) {
			e := exp2(mul(sub(c.loadLow(x), top), number(math.Log2E)))
			c.store(x, e)
			build.VADDPS(e, sums[c.part], sums[c.part])
		})
		sum := total(sums)
		inverse := div(number(1), sum)
		r.sweep(func(c cursor) { c.store(x, mul(c.load(x), inverse)) })
		build.VMOVSS(top.AsX(), address(build.Return("top")))
		build.VMOVSS(sum.AsX(), address(build.Return("sum")))
	})
}

// columns is kernel.Columns. A column is a lane, so the column kernels never
// combine lanes.
const columns = 32

// downColumns emits body for each vector j of each row of the argument s. cell
// gives that vector's address in a matrix.
func downColumns(body func(j int, cell func(gp) mem)) {
	index, n := build.GP64(), length("s")
	build.XORQ(index, index)
	loop(build.JLT, func() {
		for j := range columns / width {
			body(j, cursor{index: index, part: j}.at)
		}
		build.ADDQ(operand.U8(columns), index)
		build.CMPQ(index, n)
	})
}

func columnSoftmax() {
	kernel("ColumnSoftmax", "func(s, top, sum []float32, scale float32)", func() {
		s, top, sum := base("s"), base("top"), base("sum")
		tops := vectors(columns/width, minusInfinity)
		downColumns(func(j int, cell func(gp) mem) { build.VMAXPS(cell(s), tops[j], tops[j]) })
		scale, sums := mul(scalar("scale"), number(math.Log2E)), vectors(columns/width, zero)
		downColumns(func(j int, cell func(gp) mem) {
			e := exp2(mul(sub(load(cell(s)), tops[j]), scale))
			build.VMOVUPS(e, cell(s))
			build.VADDPS(e, sums[j], sums[j])
		})
		for j := range sums {
			build.VMOVUPS(tops[j], at(top, j*width))
			build.VMOVUPS(sums[j], at(sum, j*width))
			sums[j] = div(number(1), sums[j])
		}
		downColumns(func(j int, cell func(gp) mem) { build.VMOVUPS(mul(sums[j], cell(s)), cell(s)) })
	})
}

func columnSoftmaxBackward() {
	kernel("ColumnSoftmaxBackward", "func(s, d, lse []float32, scale float32)", func() {
		s, d, lse := base("s"), base("d"), base("lse")
		scale := scalar("scale")
		scale2, dots := mul(scale, number(math.Log2E)), vectors(columns/width, zero)
		downColumns(func(j int, cell func(gp) mem) {
			p := exp2(mul(sub(load(cell(s)), at(lse, j*width)), scale2))
			build.VMOVUPS(p, cell(s))
			addMul(dots[j], p, cell(d))
		})
		downColumns(func(j int, cell func(gp) mem) {
			build.VMOVUPS(mul(mul(sub(load(cell(d)), dots[j]), cell(s)), scale), cell(d))
		})
	})
}
