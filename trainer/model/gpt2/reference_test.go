package gpt2

import (
	"fmt"
	"math"
	"slices"
)

// referenceLoss is GPT-2 without dropout, a token at a time, in float64. It shares
// no code with the model.
func referenceLoss(c Config, weights map[string][]float64, tokens []int32) (loss float64) {
	param := func(name string) []float64 { return weights["transformer."+name] }
	dot := func(a, b []float64) (sum float64) {
		for i := range a {
			sum += a[i] * b[i]
		}
		return sum
	}
	addTo := func(x []float64, scale float64, y []float64) {
		for i := range x {
			x[i] += scale * y[i]
		}
	}
	linear := func(name string, x []float64) []float64 {
		y, w := slices.Clone(param(name+".bias")), param(name+".weight")
		for i, v := range x {
			addTo(y, v, w[i*len(y):])
		}
		return y
	}
	norm := func(name string, x []float64) []float64 {
		y, gain, mean := slices.Clone(param(name+".bias")), param(name+".weight"), 0.0
		for _, v := range x {
			mean += v / float64(len(x))
		}
		deviation := math.Sqrt(dot(x, x)/float64(len(x)) - mean*mean + c.Epsilon)
		for i, v := range x {
			y[i] += (v - mean) / deviation * gain[i]
		}
		return y
	}

	size := c.Width / c.Heads
	for sample := range slices.Chunk(tokens, c.Context+1) {
		past := make([][][]float64, c.Layers)
		for t, token := range sample[:c.Context] {
			x := slices.Clone(param("wte.weight")[int(token)*c.Width:][:c.Width])
			addTo(x, 1, param("wpe.weight")[t*c.Width:])
			for l := range c.Layers {
				h := fmt.Sprintf("h.%d.", l)
				qkv := linear(h+"attn.c_attn", norm(h+"ln_1", x))
				past[l] = append(past[l], qkv)
				heads := make([]float64, c.Width)
				for o := 0; o < c.Width; o += size {
					sum, total := make([]float64, size), 0.0
					for _, earlier := range past[l] {
						e := math.Exp(dot(qkv[o:o+size], earlier[c.Width+o:]) / math.Sqrt(float64(size)))
						addTo(sum, e, earlier[2*c.Width+o:])
						total += e
					}
					addTo(heads[o:o+size], 1/total, sum)
				}
				addTo(x, 1, linear(h+"attn.c_proj", heads))
				inner := linear(h+"mlp.c_fc", norm(h+"ln_2", x))
				for i, v := range inner {
					inner[i] = 0.5 * v * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(v+0.044715*v*v*v)))
				}
				addTo(x, 1, linear(h+"mlp.c_proj", inner))
			}
			x = norm("ln_f", x)
			var total float64
			for row := range slices.Chunk(param("wte.weight"), c.Width) {
				total += math.Exp(dot(x, row))
			}
			loss += math.Log(total) - dot(x, param("wte.weight")[int(sample[t+1])*c.Width:])
		}
	}
	return loss
}
