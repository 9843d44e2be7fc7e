package device

import (
	"math"

	"github.com/waypost/waypost/device/internal/kernel"
)

// queryBlock queries are handled at once, against the keys up to the last of them.
// Their scores are held transposed, a row per key and a lane per query, so the
// softmax never sums across lanes.
const queryBlock = kernel.Columns

// future is added to the scores of a block's own keys.
var future = func() (mask [queryBlock * queryBlock]float32) {
	for key := range queryBlock {
		for query := range key {
			mask[key*queryBlock+query] = float32(math.Inf(-1))
		}
	}
	return mask
}()

// Attention computes causal scaled dot-product attention, one head of one
// sequence at a time. Its memory is linear in the context. It serves one
// goroutine at a time.
type Attention struct {
	context, size int
	scale         float32

	keys, values    []float32 // packed
	scores, dScores []float32
	block, stats    []float32
}

// NewAttention allocates the scratch for up to context positions and heads of
// size elements.
func NewAttention(dev *Device, name string, context, size int) *Attention {
	return &Attention{
		context: context, size: size, scale: float32(1 / math.Sqrt(float64(size))),
		keys:    dev.Alloc(name+".keys", context*padded(size)),
		values:  dev.Alloc(name+".values", context*padded(size)),
		scores:  dev.Alloc(name+".scores", context*queryBlock),
		dScores: dev.Alloc(name+".d_scores", context*queryBlock),
		block:   dev.Alloc(name+".block", queryBlock*padded(size)),
		stats:   dev.Alloc(name+".stats", 2*queryBlock),
	}
}

// Forward sets out to the attention of q, k and v, which have a row per position,
// with drop applied to the weights. lse receives each position's log-sum-exp, in
// units of unscaled scores, for [Attention.Backward].
func (a *Attention) Forward(out Matrix, lse []float32, q, k, v Matrix, drop Mask) {
	a.check(len(lse), out, q, k, v)
	k, v = pack(a.keys, padded(a.size), k), pack(a.values, padded(a.size), v)
	top, sum := a.stats[:queryBlock], a.stats[queryBlock:]
	for i, end := range pieces(len(lse), queryBlock) {
		p := a.score(k, q, i, end)
		active.ColumnSoftmax(p.Data, top, sum, a.scale)
		for j := range end - i {
			lse[i+j] = top[j] + float32(math.Log(float64(sum[j])))/a.scale
		}
		Dropout(p.Data, p.Data, drop.Sub(uint64(i)))
		multiply(out, i, 0, end-i, transposed(p), v.Block(0, 0, end, a.size), nil, Matrix{})
	}
}

// Backward sets dq, dk and dv from the output's gradient. It recomputes the
// weights from lse, and needs the mask that Forward had. With shared, it adds to
// dk and dv, which hold the gradients from other query heads on the same keys.
func (a *Attention) Backward(dq, dk, dv, dOut Matrix, lse []float32, q, k, v Matrix, drop Mask, shared bool) {
	a.check(len(lse), dq, dk, dv, dOut, q, k, v)
	stride := padded(a.size)
	k, v = pack(a.keys, stride, k), pack(a.values, stride, v)
	// The last block comes first: it sees every key, so it sets all of dk and dv.
	var dkSoFar, dvSoFar Matrix
	if shared {
		dkSoFar, dvSoFar = dk, dv
	}
	for i := roundUp(len(lse), queryBlock) - queryBlock; i >= 0; i -= queryBlock {
		end := min(i+queryBlock, len(lse))
		p, d := a.score(k, q, i, end), a.dot(a.dScores, v, dOut, i, end)
		clear(a.stats[copy(a.stats, lse[i:end]):])
		Dropout(d.Data, d.Data, drop.Sub(uint64(i)))
		active.ColumnSoftmaxBackward(p.Data, d.Data, a.stats, a.scale)
		Dropout(p.Data, p.Data, drop.Sub(uint64(i)))

		multiply(dv, 0, 0, end, plain(p), pack(a.block, stride, dOut.Block(i, 0, end-i, a.size)), nil, dvSoFar)
		multiply(dk, 0, 0, end, plain(d), pack(a.block, stride, q.Block(i, 0, end-i, a.size)), nil, dkSoFar)
		multiply(dq, i, 0, end-i, transposed(d), k.Block(0, 0, end, a.size), nil, Matrix{})
		dkSoFar, dvSoFar = dk, dv
	}
}

// dot returns, in dst, the products of keys [0, end) with queries [i, end).
func (a *Attention) dot(dst []float32, keys, queries Matrix, i, end int) Matrix {
	s := Matrix{dst[:end*queryBlock], end, queryBlock, queryBlock}
	block := packTransposed(a.block, queryBlock, queries.Block(i, 0, end-i, a.size))
	block.Cols = queryBlock // with the zeros that pad a short block
	multiply(s, 0, 0, end, plain(keys), block, nil, Matrix{})
	return s
}

// score is dot with each query's future masked out.
func (a *Attention) score(k, q Matrix, i, end int) Matrix {
	s := a.dot(a.scores, k, q, i, end)
	own := s.from(i, 0)
	active.Add(own, own, future[:])
	return s
}

func (a *Attention) check(positions int, operands ...Matrix) {
	for _, m := range operands {
		need(positions <= a.context && m.is(positions, a.size), "Attention")
	}
}
