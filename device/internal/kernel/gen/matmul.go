package main

import (
	"fmt"
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

// tiles emits the product kernels. tallest[v-1] is the most rows whose sums fit
// in registers beside v vectors of b.
func tiles() {
	tallest := []int{8, 6}
	if wide() || neon() {
		tallest = []int{8, 8, 8, 6}
	}
	table.WriteString("Tiles: [][]Tile{\n")
	for i, most := range tallest {
		table.WriteString("{")
		for _, rows := range []int{most, 4, 2, 1} {
			name := function(fmt.Sprintf("Tile%dx%d", rows, (i+1)*width),
				"func(c, a, b, bias, add []float32, count, n, k, cRow, aRow, aCol, bRow, addRow int)",
				func() { tile(rows, i+1) })
			fmt.Fprintf(&table, "{%d, %s},", rows, name)
		}
		table.WriteString("},\n")
	}
	table.WriteString("},\n")
}

// tile emits a kernel.TileFunc that keeps rows x cols vectors of sums in
// registers. Elements of a are broadcast from memory, so a may have any strides.
func tile(rows, cols int) {
	arg := func(name string) mem { return address(build.Param(name)) }
	pointer := func(name string) mem { return address(build.Param(name).Base()) }
	aRow, aCol, bRow := stride("aRow"), stride("aCol"), stride("bRow")
	aRow3 := build.GP64()
	build.LEAQ(mem{Base: aRow, Index: aRow, Scale: 2}, aRow3)
	last := integer("n")
	build.SUBQ(operand.U8((cols-1)*width), last)
	edge := newMask(last)

	// eachRow visits the tile's rows in c or add, and returns where the next begins.
	eachRow := func(name string, visit func(i int, p gp)) gp {
		p, step := base(name), stride(name+"Row")
		for i := range rows {
			visit(i, p)
			build.ADDQ(step, p)
		}
		return p
	}
	ifGiven := func(name string, body func()) {
		build.CMPQ(pointer(name), operand.U8(0))
		unless(build.JEQ, body)
	}
	prefetch := func(_ int, p gp) {
		for j := 0; j < cols*width; j += lanes {
			build.PREFETCHT0(at(p, j))
		}
	}

	loop(build.JNZ, func() {
		eachRow("c", prefetch)
		ifGiven("add", func() { eachRow("add", prefetch) })

		sums := vectors(rows*cols, zero)
		a, b := []gp{base("a")}, base("b")
		if rows > 4 {
			a = append(a, build.GP64())
			build.LEAQ(mem{Base: a[0], Index: aRow, Scale: 4}, a[1])
		}
		countDown(integer("k"), func() {
			bs := make([]vec, cols)
			for j := range bs {
				bs[j] = load(at(b, j*width))
			}
			for i := range rows {
				p := mem{Base: a[i/4]}
				addScaled(sums[i*cols:], []mem{p, p.Idx(aRow, 1), p.Idx(aRow, 2), p.Idx(aRow3, 1)}[i%4], bs)
			}
			for _, p := range a {
				build.ADDQ(aCol, p)
			}
			build.ADDQ(bRow, b)
		})

		finish := func(m *mask) {
			column := make([]cursor, cols)
			column[cols-1].mask = m
			ifGiven("bias", func() {
				bias := base("bias")
				for j, c := range column {
					v := c.read(at(bias, j*width))
					for i := range rows {
						build.VADDPS(v, sums[i*cols+j], sums[i*cols+j])
					}
				}
			})
			ifGiven("add", func() {
				build.MOVQ(eachRow("add", func(i int, p gp) {
					for j, c := range column {
						build.VADDPS(c.read(at(p, j*width)), sums[i*cols+j], sums[i*cols+j])
					}
				}), pointer("add"))
			})
			build.MOVQ(eachRow("c", func(i int, p gp) {
				for j, c := range column {
					c.write(at(p, j*width), sums[i*cols+j])
				}
			}), pointer("c"))
		}
		if wide() {
			finish(&edge)
		} else { // masks are slow on NEON, and on AMD with AVX2
			done := newLabel()
			build.CMPQ(arg("n"), operand.U8(cols*width))
			unless(build.JNE, func() {
				finish(nil)
				build.JMP(done)
			})
			finish(&edge)
			place(done)
		}

		down := build.GP64()
		build.IMUL3Q(operand.U8(rows), aRow, down)
		build.ADDQ(down, pointer("a"))
		build.DECQ(arg("count"))
	})
}

const copySignature = "func(dst, src []float32, rows, cols, dstRow, srcRow int)"

func pack() {
	kernel("Pack", copySignature, func() {
		dst, src, dstRow, srcRow := base("dst"), base("src"), stride("dstRow"), stride("srcRow")
		r := newRow(integer("cols"))
		countDown(integer("rows"), func() {
			r.sweep(func(c cursor) { build.VMOVUPS(c.load(src), c.at(dst)) })
			build.ADDQ(dstRow, dst)
			build.ADDQ(srcRow, src)
		})
	})
}

// transpose works on square blocks, whose side is a narrow vector.
func transpose() {
	kernel("Transpose", copySignature, func() {
		dst, src, dstRow, srcRow := base("dst"), base("src"), stride("dstRow"), stride("srcRow")
		side := min(width, 8)
		blocks := func(arg string) gp {
			n := integer(arg)
			build.SHRQ(operand.U8(math.Log2(float64(side))), n)
			return n
		}
		shuffle := func(order uint8, a, b vec) vec {
			v := newNarrowVec()
			build.VSHUFPS(operand.U8(order), b, a, v)
			return v
		}
		countDown(blocks("rows"), func() {
			to, from := clone(dst), clone(src)
			countDown(blocks("cols"), func() {
				// in[h][i] holds columns 4h to 4h+3 of rows i and i+4.
				in := [][]vec{vectors(4, newNarrowVec), vectors(4, newNarrowVec)}[:side/4]
				p := clone(from)
				for i := range side {
					for h := range in {
						if v := in[h][i%4]; i < 4 {
							build.VMOVUPS(at(p, 4*h), v.AsX())
						} else {
							build.VINSERTF128(operand.U8(1), at(p, 4*h), v, v)
						}
					}
					build.ADDQ(srcRow, p)
				}
				for _, v := range in {
					for _, pair := range []uint8{0x44, 0xee} {
						upper, lower := shuffle(pair, v[0], v[1]), shuffle(pair, v[2], v[3])
						for _, single := range []uint8{0x88, 0xdd} {
							build.VMOVUPS(shuffle(single, upper, lower), at(to, 0))
							build.ADDQ(dstRow, to)
						}
					}
				}
				build.ADDQ(operand.U8(4*side), from)
			})
			build.ADDQ(operand.U8(4*side), dst)
			build.LEAQ(mem{Base: src, Index: srcRow, Scale: uint8(side)}, src)
		})
	})
}
