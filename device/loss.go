package device

import "math"

// Softmax replaces x by its softmax, and returns the log of the sum of its exponentials.
func Softmax(x []float32) float64 {
	need(len(x) > 0, "Softmax")
	top, sum := active.Softmax(x)
	return math.Log(float64(sum)) + float64(top)
}

// CrossEntropy returns minus the log of the softmax of logits at target, and
// replaces the logits by its gradient.
func CrossEntropy(logits []float32, target int) float64 {
	chosen := logits[target]
	total := Softmax(logits)
	logits[target]--
	return total - float64(chosen)
}
