package device

// LayerNorm normalises each row of len(gain) elements of x into y. stats receives
// two numbers a row, for [LayerNormBackward].
func LayerNorm(y, stats, x, gain, bias []float32, eps float32) {
	n := len(gain)
	need(n > 0 && sameLength(y, x) && sameLength(gain, bias) && len(x)%n == 0 && len(stats) == len(x)/n*2, "LayerNorm")
	for i, end := range pieces(len(x), roundUp(pieceSize, n)) {
		active.LayerNorm(y[i:end], stats[i/n*2:], x[i:], gain, bias, eps)
	}
}

// LayerNormBackward adds the gradient of x to dx, and sets dGain and dBias.
func LayerNormBackward(dx, dGain, dBias, dy, x, stats, gain []float32) {
	n := len(gain)
	need(n > 0 && sameLength(dx, dy, x) && sameLength(gain, dGain, dBias) && len(x)%n == 0 && len(stats) == len(x)/n*2, "LayerNormBackward")
	clear(dGain)
	clear(dBias)
	for i, end := range pieces(len(x), roundUp(pieceSize, n)) {
		active.LayerNormBackward(dx[i:end], dGain, dBias, dy[i:], x[i:], stats[i/n*2:], gain)
	}
}

// RMSNorm divides each row of len(gain) elements of x by its root mean square and
// multiplies it by gain, into y. stats receives one number a row, for [RMSNormBackward].
func RMSNorm(y, stats, x, gain []float32, eps float32) {
	n := len(gain)
	need(n > 0 && sameLength(y, x) && len(x) == len(stats)*n, "RMSNorm")
	for i, end := range pieces(len(x), roundUp(pieceSize, n)) {
		active.RMSNorm(y[i:end], stats[i/n:], x[i:], gain, eps)
	}
}

// RMSNormBackward adds the gradient of x to dx, and sets dGain.
func RMSNormBackward(dx, dGain, dy, x, stats, gain []float32) {
	n := len(gain)
	need(n > 0 && sameLength(dx, dy, x) && sameLength(gain, dGain) && len(x) == len(stats)*n, "RMSNormBackward")
	clear(dGain)
	for i, end := range pieces(len(x), roundUp(pieceSize, n)) {
		active.RMSNormBackward(dx[i:end], dGain, dy[i:], x[i:], stats[i/n:], gain)
	}
}
