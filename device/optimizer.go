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
// Subnormal moments become zero.
func AdamW(newP, newM, newV, p, m, v, g []float32, s AdamWStep) {
	need(sameLength(p, m, v, g, newP, newM, newV), "AdamW")
	bias1, bias2 := 1-math.Pow(s.Beta1, float64(s.Step)), 1-math.Pow(s.Beta2, float64(s.Step))
	for i, end := range pieces(len(p), pieceSize) {
		active.AdamW(newP[i:end], newM[i:], newV[i:], p[i:], m[i:], v[i:], g[i:], float32(s.GradScale),
			float32(s.Beta1), float32(1-s.Beta1), float32(s.Beta2), float32(1-s.Beta2),
			float32(1/math.Sqrt(bias2)), float32(s.Eps), float32(1-float64(s.LR*s.WeightDecay)), float32(s.LR/bias1))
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
	if m == nil && s.Momentum == 0 {
		m, newM = g, newP // m counts for nothing, and the kernel writes newP after newM
	}
	need(sameLength(p, m, g, newP, newM), "SGD")
	for i, end := range pieces(len(p), pieceSize) {
		active.SGD(newP[i:end], newM[i:], p[i:], m[i:], g[i:],
			float32(s.GradScale), float32(s.WeightDecay), float32(s.Momentum), float32(s.LR))
	}
}

// SumSquares returns the sum of the squares of x, formed in float64 in an order
// that depends on len(x) alone.
func SumSquares(x []float32) (sum float64) {
	for i, end := range pieces(len(x), pieceSize) {
		sum += active.SumSquares(x[i:end])
	}
	return sum
}
