package half

import (
	"math"
	"testing"
)

// Every value is widened, and narrowed from itself and from around the midpoint to its neighbour.
func TestEveryValue(t *testing.T) {
	for _, format := range []struct {
		name           string
		mantissa, bias int
		widen          func(uint16) float32
		narrow         func(float32) uint16
	}{{"float16", 10, 15, FromFloat16, ToFloat16}, {"bfloat16", 7, 127, FromBFloat16, ToBFloat16}} {
		value := func(bits int) float64 {
			exponent, fraction := bits>>format.mantissa, math.Ldexp(float64(bits%(1<<format.mantissa)), -format.mantissa)
			return math.Ldexp(float64(min(exponent, 1))+fraction, max(exponent, 1)-format.bias)
		}
		infinity := (2*format.bias + 1) << format.mantissa
		for bits := range infinity {
			exact, middle := float32(value(bits)), float32((value(bits)+value(bits+1))/2)
			if got := format.widen(uint16(bits)); got != exact || format.widen(uint16(bits)|0x8000) != -exact {
				t.Fatalf("%s %#x widens to %g, want %g", format.name, bits, got, exact)
			}
			for _, c := range []struct {
				v    float32
				want int
			}{{exact, bits}, {math.Nextafter32(middle, 0), bits}, {middle, bits + bits%2}, {math.Nextafter32(middle, math.MaxFloat32), bits + 1}} {
				if got := format.narrow(c.v); int(got) != c.want || format.narrow(-c.v) != got|0x8000 {
					t.Fatalf("%g narrows to %s %#x, want %#x", c.v, format.name, got, c.want)
				}
			}
		}
		inf, nan := format.widen(format.narrow(math.MaxFloat32)), format.widen(format.narrow(math.Float32frombits(0x7f800001)))
		if !math.IsInf(float64(inf), 1) || !math.IsNaN(float64(nan)) {
			t.Errorf("%s: the largest float32 becomes %g, and a NaN %g", format.name, inf, nan)
		}
	}
}
