package device

import "math"

// CrossEntropy returns minus the log of the softmax of logits at target, and
// replaces the logits by its gradient.
func CrossEntropy(logits []float32, target int) float64 {
	chosen := logits[target]
	top, sum := active.Softmax(logits)
	logits[target]--
	return math.Log(float64(sum)) + float64(top) - float64(chosen)
}
