package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

// normRows repeats body for each row of the argument out, with count stats to a
// row. mean averages sums over a row.
func normRows(out string, stats gp, count uint8, body func(r row, mean func([]vec) vec)) {
	r, left := newRow(length("gain")), address(build.Param(out).Len())
	n := zero()
	build.VCVTSI2SSQ(r.n, n.AsX(), n.AsX())
	n = broadcast(n.AsX())
	loop(build.JGT, func() {
		body(r, func(sums []vec) vec { return div(total(sums), n) })
		build.ADDQ(operand.U8(4*count), stats)
		build.SUBQ(r.n, left)
	})
}

func layerNorm() {
	kernel("LayerNorm", "func(y, stats, x, gain, bias []float32, eps float32)", func() {
		y, stats, x, gain, bias := base("y"), base("stats"), base("x"), base("gain"), base("bias")
		normRows("y", stats, 2, func(r row, mean func([]vec) vec) {
			sums := vectors(parts(), zero)
			r.sweep(func(c cursor) { build.VADDPS(c.load(x), sums[c.part], sums[c.part]) })
			centre, squares := mean(sums), vectors(parts(), zero)
			r.sweep(func(c cursor) {
				d := c.keep(sub(c.load(x), centre))
				addMul(squares[c.part], d, d)
			})
			scale := div(number(1), sqrt(add(mean(squares), scalar("eps"))))
			build.VMOVSS(centre.AsX(), at(stats, 0))
			build.VMOVSS(scale.AsX(), at(stats, 1))
			r.sweep(func(c cursor) {
				c.store(y, mulAdd(mul(sub(c.load(x), centre), scale), c.load(gain), c.load(bias)))
			})
			r.next(x, y)
		})
	})
}

func layerNormBackward() {
	kernel("LayerNormBackward", "func(dx, dGain, dBias, dy, x, stats, gain []float32)", func() {
		dx, dGain, dBias := base("dx"), base("dGain"), base("dBias")
		dy, x, stats, gain := base("dy"), base("x"), base("stats"), base("gain")
		normRows("dx", stats, 2, func(r row, mean func([]vec) vec) {
			centre, scale := broadcast(at(stats, 0)), broadcast(at(stats, 1))
			normal := func(c cursor) vec { return mul(sub(c.load(x), centre), scale) }
			sums, dots := vectors(parts(), zero), vectors(parts(), zero)
			r.sweep(func(c cursor) {
				d, n := c.load(dy), normal(c)
				c.store(dGain, addMul(c.load(dGain), d, n))
				c.store(dBias, add(c.load(dBias), d))
				d = mul(d, c.load(gain))
				build.VADDPS(d, sums[c.part], sums[c.part])
				addMul(dots[c.part], d, n)
			})
			shift, slope := mean(sums), mean(dots)
			r.sweep(func(c cursor) {
				d := subMul(sub(mul(c.load(dy), c.load(gain)), shift), normal(c), slope)
				c.store(dx, addMul(c.load(dx), d, scale))
			})
			r.next(dx, dy, x)
		})
	})
}

func rmsNorm() {
	kernel("RMSNorm", "func(y, stats, x, gain []float32, eps float32)", func() {
		y, stats, x, gain := base("y"), base("stats"), base("x"), base("gain")
		normRows("y", stats, 1, func(r row, mean func([]vec) vec) {
			squares := vectors(parts(), zero)
			r.sweep(func(c cursor) {
				v := c.load(x)
				addMul(squares[c.part], v, v)
			})
			scale := div(number(1), sqrt(add(mean(squares), scalar("eps"))))
			build.VMOVSS(scale.AsX(), at(stats, 0))
			r.sweep(func(c cursor) { c.store(y, mul(mul(c.load(x), scale), c.load(gain))) })
			r.next(x, y)
		})
	})
	kernel("RMSNormBackward", "func(dx, dGain, dy, x, stats, gain []float32)", func() {
		dx, dGain := base("dx"), base("dGain")
		dy, x, stats, gain := base("dy"), base("x"), base("stats"), base("gain")
		normRows("dx", stats, 1, func(r row, mean func([]vec) vec) {
			scale, dots := broadcast(at(stats, 0)), vectors(parts(), zero)
			r.sweep(func(c cursor) {
				d, n := c.load(dy), mul(c.load(x), scale)
				c.store(dGain, addMul(c.load(dGain), d, n))
				addMul(dots[c.part], mul(d, c.load(gain)), n)
			})
			slope := mean(dots)
			r.sweep(func(c cursor) {
				d := subMul(mul(c.load(dy), c.load(gain)), mul(c.load(x), scale), slope)
				c.store(dx, addMul(c.load(dx), d, scale))
			})
			r.next(dx, dy, x)
		})
	})
}
