package main

import (
	"fmt"
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// This file is the vocabulary that hides the instruction set: arithmetic on
// vectors, as expressions.

type (
	op  = operand.Op
	mem = operand.Mem
	vec = reg.VecVirtual
	gp  = reg.GPVirtual
)

func wide() bool { return width == 16 }
func neon() bool { return width == 4 }

func newVec() vec {
	if wide() {
		return build.ZMM()
	}
	return newNarrowVec()
}

// newNarrowVec returns a vector of at most 8 lanes.
func newNarrowVec() vec {
	if neon() {
		return build.XMM()
	}
	return build.YMM()
}

func zero() vec {
	v := newVec()
	build.VXORPS(v, v, v)
	return v
}

// vectors returns n results of f.
func vectors(n int, f func() vec) []vec {
	vs := make([]vec, n)
	for i := range vs {
		vs[i] = f()
	}
	return vs
}

// apply emits an instruction, whose operands are in Go's order, into a new vector.
func apply(instruction func(...op), operands ...op) vec {
	v := newVec()
	instruction(append(operands, v)...)
	return v
}

func load(m op) vec      { return apply(build.VMOVUPS, m) }
func broadcast(m op) vec { return apply(build.VBROADCASTSS, m) }
func add(a, b op) vec    { return apply(build.VADDPS, b, a) }
func sub(a, b op) vec    { return apply(build.VSUBPS, b, a) }
func mul(a, b op) vec    { return apply(build.VMULPS, b, a) }
func div(a, b op) vec    { return apply(build.VDIVPS, b, a) }
func and(a, b op) vec    { return apply(build.VANDPS, b, a) }
func xor(a, b op) vec    { return apply(build.VXORPS, b, a) }
func sqrt(a op) vec      { return apply(build.VSQRTPS, a) }

// mulAdd returns a*b + c, rounded once, in a's register.
func mulAdd(a vec, b, c op) vec {
	build.VFMADD213PS(c, b, a)
	return a
}

// addMul returns c + a*b, rounded once, in c's register.
func addMul(c vec, a, b op) vec {
	build.VFMADD231PS(b, a, c)
	return c
}

// byElement stands for NEON's multiply-add of a vector and the first lane of another, which
// needs no broadcast.
const byElement = "VFMADD231SS"

// addScaled adds the element at x times each of bs to the matching one of sums.
func addScaled(sums []vec, x mem, bs []vec) {
	fetch, fuse := build.VBROADCASTSS, build.VFMADD231PS
	if neon() {
		fetch, fuse = build.VMOVSS, func(o ...op) { build.VFMADD231SS(o[1], o[0], o[2]) }
	}
	factor := apply(fetch, x)
	for j, b := range bs {
		fuse(b, factor, sums[j])
	}
}

// subMul returns c - a*b, rounded once, in c's register.
func subMul(c vec, a, b op) vec {
	build.VFNMADD231PS(b, a, c)
	return c
}

// zeroIfLess returns v with zeros where a < b. NaN is not less than anything.
func zeroIfLess(v, a, b vec) vec {
	const notLess = operand.U8(5)
	if !wide() {
		return and(v, apply(build.VCMPPS, notLess, b, a))
	}
	build.VCMPPS(notLess, b, a, reg.K2)
	build.VMOVAPS_Z(v, reg.K2, v)
	return v
}

var data = map[string]mem{}

// words returns the address of constant data.
func words(name string, values ...uint32) mem {
	if _, ok := data[name]; !ok {
		data[name] = build.GLOBL(name, build.RODATA|build.NOPTR)
		for i, v := range values {
			build.DATA(4*i, operand.U32(v))
		}
	}
	return data[name]
}

// Constants and scalar arguments are broadcast at each use, which costs only a
// load and keeps AVX2 within its 16 registers.
func bits(v uint32) vec {
	name := fmt.Sprintf("x%08x", v)
	if neon() { // where a broadcast costs more
		return load(words(name, v, v, v, v))
	}
	return broadcast(words(name, v))
}

func number(v float64) vec  { return bits(math.Float32bits(float32(v))) }
func scalar(arg string) vec { return broadcast(address(build.Param(arg))) }

func address(c gotypes.Component) mem {
	basic, err := c.Resolve()
	if err != nil {
		panic(err)
	}
	return basic.Addr
}

// exp2 returns 2^t for t < 127, within 3e-7 of it, and zero for t < -64.
func exp2(t vec) vec {
	// Adding the shifter rounds t and leaves the biased exponent in the low bits.
	shifter := number(3<<22 + 127)
	shifted := add(t, shifter)
	fraction := sub(t, sub(shifted, shifter))
	// A near-minimax polynomial for 2^f on [-1/2, 1/2] that is exact at zero.
	p := number(1.3264727e-3)
	for _, c := range []float64{9.6715129e-3, 5.5507337e-2, 2.4022242e-1, 6.9314698e-1, 1} {
		mulAdd(p, fraction, number(c))
	}
	return zeroIfLess(mul(p, apply(build.VPSLLD, operand.U8(23), shifted)), t, number(-64))
}

// reduce folds the lanes of parts in halves with instruction, and returns the
// result in every lane. size is the bytes in a lane.
func reduce(instruction func(...op), parts []vec, size int) vec {
	for n := len(parts) / 2; n > 0; n /= 2 {
		for i := range n {
			instruction(parts[i+n], parts[i], parts[i])
		}
	}
	v := parts[0]
	if wide() {
		instruction(apply(build.VSHUFF32X4, operand.U8(0x4e), v, v), v, v)
		instruction(apply(build.VSHUFF32X4, operand.U8(0xb1), v, v), v, v)
	} else if !neon() {
		swapped := newVec()
		build.VPERM2F128(operand.U8(1), v, v, swapped)
		instruction(swapped, v, v)
	}
	instruction(apply(build.VPERMILPS, operand.U8(0x4e), v), v, v)
	if size == 4 {
		instruction(apply(build.VPERMILPS, operand.U8(0xb1), v), v, v)
	}
	return v
}

func total(parts []vec) vec { return reduce(build.VADDPS, parts, 4) }
