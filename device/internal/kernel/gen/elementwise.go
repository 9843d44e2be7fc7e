package main

import (
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

const (
	geluScale = 2 * math.Sqrt2 / math.SqrtPi
	geluCubic = 0.044715
)

// geluGate returns (1+tanh(u))/2 = 1/(1+e), and e = exp(-2u), for GELU's u at x.
func geluGate(x, square vec) (gate, e vec) {
	return logistic(mul(x, mulAdd(number(-math.Log2E*geluScale*geluCubic), square, number(-math.Log2E*geluScale))))
}

// logistic returns 1/(1+e), and e = 2^t.
func logistic(t vec) (gate, e vec) {
	e = exp2(apply(build.VMINPS, t, number(64)))
	one := number(1)
	return zeroIfLess(div(one, add(one, e)), number(64), t), e
}

func elementwise() {
	kernel("Add", "func(dst, a, b []float32)", func() {
		dst, a, b := base("dst"), base("a"), base("b")
		newRow(length("dst")).sweep(func(c cursor) { c.store(dst, add(c.load(a), c.load(b))) })
	})
	kernel("Scale", "func(x []float32, factor float32)", func() {
		x := base("x")
		newRow(length("x")).sweep(func(c cursor) { c.store(x, mul(c.load(x), scalar("factor"))) })
	})
	kernel("GELU", "func(y, x []float32)", func() {
		y, x := base("y"), base("x")
		newRow(length("y")).sweep(func(c cursor) {
			v := c.load(x)
			gate, _ := geluGate(v, mul(v, v))
			c.store(y, mul(v, gate))
		})
	})
	kernel("GELUBackward", "func(dx, dy, x []float32)", func() {
		dx, dy, x := base("dx"), base("dy"), base("x")
		newRow(length("dx")).sweep(func(c cursor) {
			v := c.load(x)
			square := mul(v, v)
			gate, e := geluGate(v, square)
			slope := mul(v, mulAdd(number(3*geluScale*geluCubic), square, number(geluScale)))
			// e*gate is 1-gate without the cancellation.
			c.store(dx, mul(c.load(dy), mulAdd(mul(mul(e, gate), slope), gate, gate)))
		})
	})
}

func swiGLU() {
	kernel("SwiGLU", "func(y, gate, up []float32)", func() {
		y, gate, up := base("y"), base("gate"), base("up")
		newRow(length("y")).sweep(func(c cursor) {
			v := c.load(gate)
			open, _ := logistic(mul(v, number(-math.Log2E)))
			c.store(y, mul(mul(v, open), c.load(up)))
		})
	})
	kernel("SwiGLUBackward", "func(dGate, dUp, dy, gate, up []float32)", func() {
		dGate, dUp, dy, gate, up := base("dGate"), base("dUp"), base("dy"), base("gate"), base("up")
		newRow(length("dGate")).sweep(func(c cursor) {
			v, d := c.load(gate), c.load(dy)
			open, e := logistic(mul(v, number(-math.Log2E)))
			slope := mul(mulAdd(mul(mul(e, open), v), open, open), c.load(up))
			c.store(dUp, mul(d, mul(v, open)))
			c.store(dGate, mul(d, slope))
		})
	})
}

func rotate() {
	kernel("Rotate", "func(x, table []float32, rows, heads, half int, sign float32)", func() {
		low, cos, high, sin, r := base("x"), base("table"), base("x"), base("table"), newRow(integer("half"))
		r.next(high, sin)
		countDown(integer("rows"), func() {
			countDown(integer("heads"), func() {
				r.sweep(func(c cursor) {
					a, b, cosine, sine := c.load(low), c.load(high), c.load(cos), mul(c.load(sin), scalar("sign"))
					c.store(low, subMul(mul(a, cosine), b, sine))
					c.store(high, addMul(mul(b, cosine), a, sine))
				})
				r.next(low, low, high, high)
			})
			r.next(cos, cos, sin, sin)
		})
	})
}

func sum() {
	kernel("Sum", "func(dst []float32, srcs [][]float32, start int)", func() {
		const sliceSize, unroll = 24, 8
		dst, n, offset := base("dst"), length("dst"), stride("start")
		// fold sums count vectors, the first at c.
		fold := func(c cursor, count int) {
			header, left, sums := base("srcs"), length("srcs"), make([]vec, count)
			next := func(use func(j int, v vec)) {
				src := clone(at(header, 0))
				build.ADDQ(offset, src)
				for j := range sums {
					use(j, c.read(c.at(src).Offset(4*j*width)))
				}
				build.ADDQ(operand.U8(sliceSize), header)
			}
			next(func(j int, v vec) { sums[j] = v })
			build.DECQ(left)
			unless(build.JZ, func() {
				countDown(left, func() { next(func(j int, v vec) { build.VADDPS(v, sums[j], sums[j]) }) })
			})
			for j, v := range sums {
				c.write(c.at(dst).Offset(4*j*width), v)
			}
		}
		step := int32(unroll * width)
		build.CMPQ(n, operand.I32(step))
		unless(build.JLT, func() {
			loop(build.JGE, func() {
				fold(cursor{index: clone(operand.I32(0))}, unroll)
				build.ADDQ(operand.I32(4*step), dst)
				build.ADDQ(operand.I32(4*step), offset)
				build.SUBQ(operand.I32(step), n)
				build.CMPQ(n, operand.I32(step))
			})
		})
		newRow(n).sweep(func(c cursor) { fold(c, 1) })
	})
}

func dropout() {
	kernel("Dropout", "func(dst, src []float32, start, key0, key1, threshold uint32, scale float32)", func() {
		dst, src := base("dst"), base("src")
		shift := func(v vec, n uint8) vec { return apply(build.VPSRLD, operand.U8(n), v) }
		times := func(v vec, n uint32) vec { return apply(build.VPMULLD, bits(n), v) }
		counter := apply(build.VPADDD, words("iota", 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15),
			apply(build.VPADDD, scalar("start"), scalar("key0")))
		newRow(length("dst")).sweep(func(c cursor) {
			h := times(counter, 0x9e3779b1)
			h = times(xor(xor(h, shift(h, 16)), scalar("key1")), 0x85ebca6b)
			h = times(xor(h, shift(h, 13)), 0xc2b2ae35)
			dropped := apply(build.VPSRAD, operand.U8(31), apply(build.VPSUBD, scalar("threshold"), shift(h, 1)))
			c.store(dst, apply(build.VANDNPS, mul(c.load(src), scalar("scale")), dropped))
			build.VPADDD(bits(uint32(width)), counter, counter)
		})
	})
}

// flush zeroes subnormal numbers.
func flush(v vec) vec { return zeroIfLess(v, and(v, bits(1<<31-1)), number(0x1p-126)) }

func optimizers() {
	// The gradient is "grad" because g names a register in Go's assembler.
	kernel("AdamW", "func(newP, newM, newV, p, m, v, grad []float32, scale, beta1, rest1, beta2, rest2, unbias, eps, decay, rate float32)", func() {
		newP, newM, newV := base("newP"), base("newM"), base("newV")
		p, m, v, g := base("p"), base("m"), base("v"), base("grad")
		newRow(length("newP")).sweep(func(c cursor) {
			grad := mul(c.load(g), scalar("scale"))
			mean := flush(addMul(mul(grad, scalar("rest1")), c.load(m), scalar("beta1")))
			square := flush(addMul(mul(mul(grad, scalar("rest2")), grad), c.load(v), scalar("beta2")))
			step := div(mean, mulAdd(sqrt(square), scalar("unbias"), scalar("eps")))
			c.store(newP, subMul(mul(c.load(p), scalar("decay")), step, scalar("rate")))
			c.store(newM, mean)
			c.store(newV, square)
		})
	})
	kernel("SGD", "func(newP, newM, p, m, grad []float32, scale, decay, momentum, rate float32)", func() {
		newP, newM, p, m, g := base("newP"), base("newM"), base("p"), base("m"), base("grad")
		newRow(length("newP")).sweep(func(c cursor) {
			old := c.load(p)
			step := addMul(mul(c.load(g), scalar("scale")), old, scalar("decay"))
			step = flush(addMul(step, c.load(m), scalar("momentum")))
			c.store(newM, step)
			c.store(newP, subMul(old, step, scalar("rate")))
		})
	})
}

func sumSquares() {
	kernel("SumSquares", "func(x []float32) float64", func() {
		x, sums := base("x"), vectors(2*parts(), zero)
		newRow(length("x")).sweep(func(c cursor) {
			v := c.load(x)
			var low, high op
			if wide() {
				low, high = v.AsY(), build.YMM()
				build.VEXTRACTF64X4(operand.U8(1), v, high)
			} else if neon() {
				low, high = v, apply(build.VPERMILPS, operand.U8(0x4e), v)
			} else {
				low, high = v.AsX(), build.XMM()
				build.VEXTRACTF128(operand.U8(1), v, high)
			}
			for i, half := range []op{low, high} {
				double := apply(build.VCVTPS2PD, half)
				build.VFMADD231PD(double, double, sums[2*c.part+i])
			}
		})
		build.VMOVSD(reduce(build.VADDPD, sums, 8).AsX(), address(build.ReturnIndex(0)))
	})
}
