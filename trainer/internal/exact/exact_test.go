package exact

import (
	"math"
	"math/big"
	"testing"

	"pgregory.net/rapid"
)

func TestSumIsRightInAnyOrderAndGrouping(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		terms := rapid.SliceOfN(rapid.Float64Range(0, 1e300), 1, 50).Draw(t, "terms")
		var whole Sum
		want := new(big.Float).SetPrec(2200)
		for _, x := range terms {
			whole.Add(x)
			want.Add(want, big.NewFloat(x))
		}
		var parts [2]Sum
		for i, x := range rapid.Permutation(terms).Draw(t, "order") {
			parts[i%2].Add(x)
		}
		for i := range parts[0] {
			parts[0][i] += parts[1][i]
		}
		rounded, _ := want.Float64()
		if got := whole.Value(); got != parts[0].Value() || math.Abs(got-rounded) > 1e-15*rounded {
			t.Fatalf("got %g and %g, want %g", got, parts[0].Value(), rounded)
		}
	})
}

func TestSpecialTerms(t *testing.T) {
	var s Sum
	for _, x := range []float64{math.MaxFloat64, 5e-324, -math.MaxFloat64} {
		s.Add(x)
	}
	if got := s.Value(); got != 5e-324 {
		t.Errorf("got %g, want the smallest float", got)
	}
	if s.Add(math.Inf(1)); !math.IsNaN(s.Value()) {
		t.Errorf("got %g after an infinite term", s.Value())
	}
}
