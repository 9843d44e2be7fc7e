package data

import "math/bits"

// mix is SplitMix64's step: a bijection that scatters nearby inputs.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// permute maps [0, n) onto itself, in an order chosen by key, with no table. A Feistel network
// permutes the enclosing power of four, and is applied until it lands inside the range.
func permute(index, n int64, key uint64) int64 {
	half := (bits.Len64(uint64(n-1)) + 1) / 2
	mask := uint64(1)<<half - 1
	for x := uint64(index); ; {
		left, right := x>>half, x&mask
		for round := range uint64(8) {
			left, right = right, left^mix(key^(right<<3|round))&mask
		}
		if x = left<<half | right; x < uint64(n) {
			return int64(x)
		}
	}
}

// synthesize writes a walk through the vocabulary in strides of 1 to 3, which a model can learn
// down to a loss of ln 3.
func synthesize(dst []int32, seed uint64, position int64, vocab int) {
	state := mix(mix(seed) + uint64(position))
	token := state % uint64(vocab)
	for i := range dst {
		dst[i] = int32(token)
		token = (token + 1 + mix(state+uint64(i))%3) % uint64(vocab)
	}
}
