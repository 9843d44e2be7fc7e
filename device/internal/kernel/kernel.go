// Package kernel holds the inner loops behind package device, once per
// instruction set. The assembly checks no bounds: its callers do.
package kernel

//go:generate go run -C gen . -isa AVX2 -out ../avx2_amd64.s -stubs ../avx2_amd64.go -pkg kernel
//go:generate go run -C gen . -isa AVX512 -out ../avx512_amd64.s -stubs ../avx512_amd64.go -pkg kernel
//go:generate go run -C gen . -isa NEON -out ../neon_arm64.s -stubs ../neon_arm64.go -pkg kernel

const (
	// Lanes is the number of running sums in a reduction, whatever the width of
	// the CPU's vectors, and the multiple to which packed rows are padded.
	Lanes = 16
	// Columns is the row length of the matrices in the column softmax kernels.
	Columns = 32
	// Tiny is the smallest normal float32. Optimizers flush state below it to
	// zero, since arithmetic on subnormal numbers is slow on many CPUs.
	Tiny = 0x1p-126
)

// A TileFunc computes count tiles, one below the other, of c = a·b + bias + add.
// Element (i, p) of a is a[i*aRow+p*aCol], for p < k. The rows of b, c and add
// have n elements, and b's are padded to a multiple of Lanes. bias and add may be
// nil. Each sum runs over p in order.
type TileFunc func(c, a, b, bias, add []float32, count, n, k, cRow, aRow, aCol, bRow, addRow int)

// A Tile is a TileFunc with the height of its tiles.
type Tile struct {
	Rows int
	Run  TileFunc
}

// A Set is the kernels of one instruction set. The portable versions define what
// they compute. Unless noted, the first slice gives the length of all.
type Set struct {
	Name string
	// Tiles[v-1] lists the tiles that are v vectors of Width columns wide, from the
	// tallest down to one row.
	Tiles [][]Tile
	Width int

	// Pack copies a matrix and pads its rows with zeros to a multiple of Lanes.
	Pack func(dst, src []float32, rows, cols, dstRow, srcRow int)
	// Transpose transposes a matrix whose sides are positive multiples of 8.
	Transpose func(dst, src []float32, rows, cols, dstRow, srcRow int)

	Add            func(dst, a, b []float32)
	GELU           func(y, x []float32)
	GELUBackward   func(dx, dy, x []float32)
	Scale          func(x []float32, factor float32)
	SwiGLU         func(y, gate, up []float32)
	SwiGLUBackward func(dGate, dUp, dy, gate, up []float32)
	// Rotate turns, in each of a row's heads, the pairs (i, half+i). A row of table
	// holds half cosines and then half sines, which are multiplied by sign.
	Rotate func(x, table []float32, rows, heads, half int, sign float32)
	// Sum sets dst to the left fold of srcs, each taken from element start on.
	Sum func(dst []float32, srcs [][]float32, start int)
	// Dropout zeroes element i if the 31-bit hash of start+i is below threshold,
	// and scales it otherwise.
	Dropout func(dst, src []float32, start, key0, key1, threshold uint32, scale float32)

	// The layer norms take rows of len(gain) elements. stats holds each row's mean
	// and reciprocal deviation. The backward kernel adds to its three outputs.
	LayerNorm         func(y, stats, x, gain, bias []float32, eps float32)
	LayerNormBackward func(dx, dGain, dBias, dy, x, stats, gain []float32)
	// The RMS norms are alike, with one stat a row: the reciprocal root mean square.
	RMSNorm         func(y, stats, x, gain []float32, eps float32)
	RMSNormBackward func(dx, dGain, dy, x, stats, gain []float32)

	// Softmax works in place and returns the maximum and the sum of exp(x-top).
	Softmax func(x []float32) (top, sum float32)
	// ColumnSoftmax replaces each column of s by the softmax of scale times it, and
	// reports each column's maximum and sum.
	ColumnSoftmax func(s, top, sum []float32, scale float32)
	// ColumnSoftmaxBackward turns s into probabilities exp(scale*(s-lse)), and their
	// gradient d into the gradient of s.
	ColumnSoftmaxBackward func(s, d, lse []float32, scale float32)

	AdamW      func(newP, newM, newV, p, m, v, g []float32, scale, beta1, rest1, beta2, rest2, unbias, eps, decay, rate float32)
	SGD        func(newP, newM, p, m, g []float32, scale, decay, momentum, rate float32)
	SumSquares func(x []float32) float64
}
