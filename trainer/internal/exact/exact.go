// Package exact adds floating-point numbers without rounding, so that their order does not matter.
package exact

import "math"

const limbs = 2048/32 + 2

// Size is the length of a Sum.
const Size = limbs + 1

// A Sum is a fixed-point number that spans all of float64, in limbs of 32 bits, followed by a
// count of the terms that were not finite. Carries stay in the limbs' upper halves, so two Sums
// are added element by element. It holds up to 2^31 terms.
type Sum [Size]int64

// Add adds x.
func (s *Sum) Add(x float64) {
	bits := math.Float64bits(x)
	exponent, mantissa := int(bits>>52&0x7ff), bits&(1<<52-1)
	if exponent == 0x7ff {
		s[limbs]++
		return
	}
	if exponent > 0 {
		exponent, mantissa = exponent-1, mantissa|1<<52
	}
	sign := 1 - 2*int64(bits>>63)
	limb, shift := exponent/32, exponent%32
	s[limb] += sign * int64(uint32(mantissa<<shift))
	s[limb+1] += sign * int64(uint32(mantissa>>(32-shift)))
	s[limb+2] += sign * int64(mantissa>>(64-shift))
}

// Value returns the sum, or NaN if a term was not finite.
func (s *Sum) Value() float64 {
	if s[limbs] > 0 {
		return math.NaN()
	}
	var value float64
	for i, limb := range s[:limbs] {
		if limb != 0 {
			value += math.Ldexp(float64(limb), 32*i-1074)
		}
	}
	return value
}
