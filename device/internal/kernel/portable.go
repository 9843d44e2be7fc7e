package kernel

import "math"

// portable is plain Go: the oracle for the assembly, and what other CPUs run.
var portable = Set{
	Name: "portable", Width: 128, Tiles: [][]Tile{{{1, tile}}},
	Pack: pack, Transpose: Transpose,
	Add: add, Sum: fold, GELU: gelu, GELUBackward: geluBackward, Dropout: dropout,
	LayerNorm: layerNorm, LayerNormBackward: layerNormBackward,
	RMSNorm: rmsNorm, RMSNormBackward: rmsNormBackward,
	Scale: scaleBy, SwiGLU: swiGLU, SwiGLUBackward: swiGLUBackward, Rotate: rotate,
	Softmax: softmax, ColumnSoftmax: columnSoftmax, ColumnSoftmaxBackward: columnSoftmaxBackward,
	AdamW: adamW, SGD: sgd, SumSquares: sumSquares,
}

func tile(c, a, b, bias, add []float32, count, n, k, cRow, aRow, aCol, bRow, addRow int) {
	for i := range count {
		for j := 0; j < n; j += 8 {
			var s0, s1, s2, s3, s4, s5, s6, s7 float32
			for p, ai, bi := 0, i*aRow, j; p < k; p, ai, bi = p+1, ai+aCol, bi+bRow {
				x, y := a[ai], b[bi:bi+8:bi+8]
				s0, s1, s2, s3 = s0+x*y[0], s1+x*y[1], s2+x*y[2], s3+x*y[3]
				s4, s5, s6, s7 = s4+x*y[4], s5+x*y[5], s6+x*y[6], s7+x*y[7]
			}
			for l, sum := range []float32{s0, s1, s2, s3, s4, s5, s6, s7}[:min(8, n-j)] {
				if bias != nil {
					sum += bias[j+l]
				}
				if add != nil {
					sum += add[i*addRow+j+l]
				}
				c[i*cRow+j+l] = sum
			}
		}
	}
}

func pack(dst, src []float32, rows, cols, dstRow, srcRow int) {
	for i := range rows {
		row := dst[i*dstRow:][:(cols+Lanes-1)/Lanes*Lanes]
		clear(row[copy(row, src[i*srcRow:][:cols]):])
	}
}

// Transpose is [Set.Transpose] for matrices of any size.
func Transpose(dst, src []float32, rows, cols, dstRow, srcRow int) {
	for i := range rows {
		for j := range cols {
			dst[j*dstRow+i] = src[i*srcRow+j]
		}
	}
}

func add(dst, a, b []float32) {
	for i := range dst {
		dst[i] = a[i] + b[i]
	}
}

func fold(dst []float32, srcs [][]float32, start int) {
	var buffer [512]float32 // dst may be a source
	for i := 0; i < len(dst); i += len(buffer) {
		sum := buffer[:copy(buffer[:], srcs[0][start+i:start+len(dst)])]
		for _, src := range srcs[1:] {
			add(sum, sum, src[start+i:])
		}
		copy(dst[i:], sum)
	}
}

const (
	geluScale = math.Sqrt2 / math.SqrtPi
	geluCubic = 0.044715
)

func gelu(y, x []float32) {
	for i := range y {
		v := float64(x[i])
		y[i] = float32(v / 2 * (1 + math.Tanh(geluScale*(v+geluCubic*v*v*v))))
	}
}

func geluBackward(dx, dy, x []float32) {
	for i := range dx {
		v := float64(x[i])
		t := math.Tanh(geluScale * (v + geluCubic*v*v*v))
		dx[i] = dy[i] * float32((1+t)/2+v/2*(1-t*t)*geluScale*(1+3*geluCubic*v*v))
	}
}

func scaleBy(x []float32, factor float32) {
	for i := range x {
		x[i] *= factor
	}
}

func swiGLU(y, gate, up []float32) {
	for i := range y {
		v := float64(gate[i])
		y[i] = float32(v/(1+math.Exp(-v))) * up[i]
	}
}

func swiGLUBackward(dGate, dUp, dy, gate, up []float32) {
	for i := range dGate {
		v := float64(gate[i])
		open := 1 / (1 + math.Exp(-v))
		dGate[i], dUp[i] = dy[i]*up[i]*float32(open*(1+v*(1-open))), dy[i]*float32(v*open)
	}
}

func rotate(x, table []float32, rows, heads, half int, sign float32) {
	for h := range rows * heads {
		head, angles := x[2*half*h:], table[2*half*(h/heads):]
		for i := range half {
			a, b, cos, sin := head[i], head[half+i], angles[i], sign*angles[half+i]
			head[i], head[half+i] = a*cos-b*sin, b*cos+a*sin
		}
	}
}

func dropout(dst, src []float32, start, key0, key1, threshold uint32, scale float32) {
	for i := range dst {
		h := (start + uint32(i) + key0) * 0x9e3779b1
		h = (h ^ h>>16 ^ key1) * 0x85ebca6b
		h = (h ^ h>>13) * 0xc2b2ae35
		if h>>1 < threshold {
			dst[i] = 0
		} else {
			dst[i] = src[i] * scale
		}
	}
}

func layerNorm(y, stats, x, gain, bias []float32, eps float32) {
	n := len(gain)
	for r := range len(y) / n {
		row := x[r*n:][:n]
		var mean, variance float64
		for _, v := range row {
			mean += float64(v)
		}
		mean /= float64(n)
		for _, v := range row {
			variance += (float64(v) - mean) * (float64(v) - mean)
		}
		m, scale := float32(mean), float32(1/math.Sqrt(variance/float64(n)+float64(eps)))
		stats[2*r], stats[2*r+1] = m, scale
		for j, v := range row {
			y[r*n+j] = (v-m)*scale*gain[j] + bias[j]
		}
	}
}

func layerNormBackward(dx, dGain, dBias, dy, x, stats, gain []float32) {
	n := len(gain)
	for r := range len(dx) / n {
		mean, scale := stats[2*r], stats[2*r+1]
		var sum, dot float64
		for j, d := range dy[r*n:][:n] {
			normal := (x[r*n+j] - mean) * scale
			dGain[j] += d * normal
			dBias[j] += d
			sum += float64(d * gain[j])
			dot += float64(d * gain[j] * normal)
		}
		shift, slope := float32(sum/float64(n)), float32(dot/float64(n))
		for j, d := range dy[r*n:][:n] {
			dx[r*n+j] += (d*gain[j] - shift - (x[r*n+j]-mean)*scale*slope) * scale
		}
	}
}

func rmsNorm(y, stats, x, gain []float32, eps float32) {
	n := len(gain)
	for r := range len(y) / n {
		row := x[r*n:][:n]
		stats[r] = float32(1 / math.Sqrt(sumSquares(row)/float64(n)+float64(eps)))
		for j, v := range row {
			y[r*n+j] = v * stats[r] * gain[j]
		}
	}
}

func rmsNormBackward(dx, dGain, dy, x, stats, gain []float32) {
	n := len(gain)
	for r := range len(dx) / n {
		var dot float64
		for j, d := range dy[r*n:][:n] {
			normal := x[r*n+j] * stats[r]
			dGain[j] += d * normal
			dot += float64(d * gain[j] * normal)
		}
		slope := float32(dot / float64(n))
		for j, d := range dy[r*n:][:n] {
			dx[r*n+j] += (d*gain[j] - x[r*n+j]*stats[r]*slope) * stats[r]
		}
	}
}

// exp flushes results below 2^-64 to zero, to keep subnormal numbers out of the
// products that follow.
func exp(x float32) float32 {
	if x < -64*math.Ln2 {
		return 0
	}
	return float32(math.Exp(float64(x)))
}

func stridedSoftmax(x []float32, stride int, scale float32) (top, sum float32) {
	top = x[0]
	for i := 0; i < len(x); i += stride {
		top = max(top, x[i])
	}
	var total float64
	for i := 0; i < len(x); i += stride {
		x[i] = exp((x[i] - top) * scale)
		total += float64(x[i])
	}
	for i := 0; i < len(x); i += stride {
		x[i] /= float32(total)
	}
	return top, float32(total)
}

func softmax(x []float32) (top, sum float32) { return stridedSoftmax(x, 1, 1) }

func columnSoftmax(s, top, sum []float32, scale float32) {
	for j := range Columns {
		top[j], sum[j] = stridedSoftmax(s[j:], Columns, scale)
	}
}

func columnSoftmaxBackward(s, d, lse []float32, scale float32) {
	for j := range Columns {
		var dot float32
		for i := j; i < len(s); i += Columns {
			s[i] = exp((s[i] - lse[j]) * scale)
			dot += s[i] * d[i]
		}
		for i := j; i < len(s); i += Columns {
			d[i] = (d[i] - dot) * s[i] * scale
		}
	}
}

func flush(x float32) float32 {
	if -Tiny < x && x < Tiny {
		return 0
	}
	return x
}

func adamW(newP, newM, newV, p, m, v, g []float32, scale, beta1, rest1, beta2, rest2, unbias, eps, decay, rate float32) {
	for i := range newP {
		grad := g[i] * scale
		mean, square := flush(beta1*m[i]+rest1*grad), flush(beta2*v[i]+rest2*grad*grad)
		step := mean / (float32(math.Sqrt(float64(square)))*unbias + eps)
		newM[i], newV[i], newP[i] = mean, square, p[i]*decay-rate*step
	}
}

func sgd(newP, newM, p, m, g []float32, scale, decay, momentum, rate float32) {
	for i := range newP {
		step := flush(g[i]*scale + decay*p[i] + momentum*m[i])
		newM[i], newP[i] = step, p[i]-rate*step
	}
}

func sumSquares(x []float32) (sum float64) {
	for _, v := range x {
		sum += float64(v) * float64(v)
	}
	return sum
}
