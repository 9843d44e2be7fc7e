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

// Scale multiplies x by factor.
func Scale(x []float32, factor float32) {
	for i, end := range pieces(len(x), pieceSize) {
		active.Scale(x[i:end], factor)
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

// SwiGLU sets y to up times the sigmoid linear unit of gate.
func SwiGLU(y, gate, up []float32) {
	need(sameLength(y, gate, up), "SwiGLU")
	for i, end := range pieces(len(y), pieceSize) {
		active.SwiGLU(y[i:end], gate[i:], up[i:])
	}
}

// SwiGLUBackward sets the gradients of SwiGLU's inputs, given its output's.
func SwiGLUBackward(dGate, dUp, dy, gate, up []float32) {
	need(sameLength(dGate, dUp, dy, gate, up), "SwiGLUBackward")
	for i, end := range pieces(len(dy), pieceSize) {
		active.SwiGLUBackward(dGate[i:end], dUp[i:], dy[i:], gate[i:], up[i:])
	}
}

// Rotate applies rotary positions in place. x and table have a row per position.
// A row of x is heads of size elements, in which element i pairs with i+size/2. A
// row of table is the size/2 cosines and then the sines. Rotating back is the
// backward pass.
func Rotate(x, table []float32, size int, back bool) {
	need(size > 0 && size%2 == 0 && len(table) > 0 && len(table)%size == 0 && len(x) > 0 && len(x)%len(table) == 0, "Rotate")
	heads, sign := len(x)/len(table), float32(1)
	if back {
		sign = -1
	}
	for i, end := range pieces(len(table)/size, pieceSize/(heads*size)+1) {
		active.Rotate(x[i*heads*size:], table[i*size:], end-i, heads, size/2, sign)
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
