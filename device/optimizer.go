package device

import "math"

// AdamWStep holds the settings of one AdamW update.
type AdamWStep struct {
	LR, Beta1, Beta2, Eps, WeightDecay float64
	Step                               int64   // counts from 1
	GradScale                          float64 // multiplies the gradient first
}

// AdamW applies PyTorch's AdamW update to parameters p with moments m and v and
// gradient g. Each output is a slice apart from the inputs, or its own input.
// All have the same length. An element's result does not depend on its position.
func AdamW(newP, newM, newV, p, m, v, g []float32, s AdamWStep) {
	c1, c2 := 1-math.Pow(s.Beta1, float64(s.Step)), 1-math.Pow(s.Beta2, float64(s.Step))
	for i := range p {
		gi := g[i] * float32(s.GradScale)
		mi := float32(s.Beta1)*m[i] + float32(1-s.Beta1)*gi
		vi := float32(s.Beta2)*v[i] + float32(1-s.Beta2)*gi*gi
		denom := float32(math.Sqrt(float64(vi)))*float32(1/math.Sqrt(c2)) + float32(s.Eps)
		newP[i], newM[i], newV[i] = p[i]*float32(1-s.LR*s.WeightDecay)-float32(s.LR/c1)*(mi/denom), mi, vi
	}
}

// SGDStep holds the settings of one SGD update.
type SGDStep struct {
	LR, Momentum, WeightDecay float64
	GradScale                 float64 // multiplies the gradient first
}

// SGD applies PyTorch's SGD update to parameters p with momentum buffer m, which
// starts as zeros, and gradient g. Without momentum, m and newM may be nil. The
// slices follow the rules of [AdamW].
func SGD(newP, newM, p, m, g []float32, s SGDStep) {
	for i := range p {
		d := g[i]*float32(s.GradScale) + float32(s.WeightDecay)*p[i]
		if m != nil {
			d += float32(s.Momentum) * m[i]
			newM[i] = d
		}
		newP[i] = p[i] - float32(s.LR)*d
	}
}

// SumSquares returns the sum of the squares of x, formed in float64 in an order
// that depends on len(x) alone.
func SumSquares(x []float32) (sum float64) {
	for _, v := range x {
		sum += float64(v) * float64(v)
	}
	return sum
}
