package device

import (
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

// No CPU runs every assembly set, so a recorded checksum is what holds them to the same bits.
func TestAssemblyGivesTheRecordedBits(t *testing.T) {
	const want = 0x6ba5525a
	eachSet(func(i int) {
		if i == 0 {
			return // the portable set
		}
		const rows, cols, n = 37, 422, 37 * 422
		random, sum := rand.New(rand.NewPCG(1, 2)), crc32.NewIEEE()
		fresh := func(n int) []float32 {
			x := make([]float32, n)
			for i := range x {
				x[i] = float32(random.Int32N(1<<22)-1<<21) / (1 << 20)
			}
			return x
		}
		x, y, a, b, c, gain, stats := fresh(n), fresh(n), fresh(n), fresh(n), fresh(n), fresh(cols), fresh(2*rows)
		for _, step := range []func(){
			func() {
				NewWorkspace(New(0), "w").MatMul(Dense(a[:rows*rows], rows), Dense(x, cols), Dense(y, cols), Product{TransposeB: true, Bias: gain[:rows]})
			},
			func() { GELU(a, x); GELUBackward(b, y, x) },
			func() { SwiGLU(a, x, y); SwiGLUBackward(b, c, y, x, a) },
			func() {
				LayerNorm(a, stats, x, gain, y[:cols], 1e-5)
				LayerNormBackward(b, c[:cols], c[n-cols:], y, x, stats, gain)
			},
			func() {
				RMSNorm(a, stats[:rows], x, gain, 1e-5)
				RMSNormBackward(b, c[:cols], y, x, stats[:rows], gain)
			},
			func() { Rotate(a, y, cols, false); Softmax(b); Dropout(c, x, Mask{Rate: 0.5}) },
			func() { active.AdamW(a, c, b, x, y, b, c, 0.3, 0.9, 0.1, 0.8, 0.2, 1.1, 1e-8, 0.99, 0.01) },
			func() { active.SGD(a, b, x, y, c, 0.3, 0.1, 0.9, 0.01) },
			func() { active.ColumnSoftmax(a[:rows*queryBlock], b, c, 0.3) },
			func() { active.ColumnSoftmaxBackward(a[:rows*queryBlock], b, y, 0.3) },
		} {
			step()
			for _, result := range []any{a, b, c, SumSquares(a)} {
				if err := binary.Write(sum, binary.LittleEndian, result); err != nil {
					t.Fatal(err)
				}
			}
		}
		if got := sum.Sum32(); got != want {
			t.Errorf("%s gives the checksum %#x, want %#x", active.Name, got, want)
		}
	})
}
