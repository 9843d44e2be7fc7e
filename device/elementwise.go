package device

// Add sets dst to a + b. Here and in the other element-wise kernels, the output
// may be one of the inputs.
func Add(dst, a, b []float32) {
	need(sameLength(dst, a, b), "Add")
	for i, end := range pieces(len(dst), pieceSize) {
		active.Add(dst[i:end], a[i:], b[i:])
	}
}

// Sum sets dst to ((srcs[0] + srcs[1]) + srcs[2]) + ..., in one pass. srcs escapes
// to the heap, so a caller that must not allocate reuses it.
func Sum(dst []float32, srcs [][]float32) {
	need(len(srcs) > 0 && sameLength(dst, srcs...), "Sum")
	for i, end := range pieces(len(dst), roundUp(4*pieceSize/len(srcs)+1, 128)) {
		active.Sum(dst[i:end], srcs, i)
	}
}

// GELU sets y to the tanh approximation of the Gaussian error linear unit of x.
func GELU(y, x []float32) {
	need(sameLength(y, x), "GELU")
	for i, end := range pieces(len(y), pieceSize) {
		active.GELU(y[i:end], x[i:])
	}
}

// GELUBackward sets dx to the gradient of GELU's input x, given its output's.
func GELUBackward(dx, dy, x []float32) {
	need(sameLength(dx, dy, x), "GELUBackward")
	for i, end := range pieces(len(dx), pieceSize) {
		active.GELUBackward(dx[i:end], dy[i:], x[i:])
	}
}

// A Mask says which elements dropout removes: each with probability Rate, as a
// pure function of Key and its index. The zero Mask removes none.
type Mask struct {
	Rate float64
	Key  uint64
}

// Sub returns the nth of a family of independent masks with m's rate.
func (m Mask) Sub(n uint64) Mask {
	m.Key = mix(mix(m.Key) + n)
	return m
}

// mix is a step of SplitMix64.
func mix(h uint64) uint64 {
	h += 0x9e3779b97f4a7c15
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}

// Dropout sets dst to src with the mask's elements zeroed and the others divided
// by 1-Rate. It is its own backward pass.
func Dropout(dst, src []float32, m Mask) {
	need(sameLength(dst, src) && m.Rate >= 0 && m.Rate < 1, "Dropout")
	if m.Rate == 0 {
		copy(dst, src)
		return
	}
	key := mix(m.Key)
	for i, end := range pieces(len(dst), pieceSize) {
		active.Dropout(dst[i:end], src[i:], uint32(i), uint32(key), uint32(key>>32), uint32(m.Rate*(1<<31)), float32(1/(1-m.Rate)))
	}
}
