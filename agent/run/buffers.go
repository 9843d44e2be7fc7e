package run

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/zeebo/xxh3"

	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
)

// digests tell whether ranks hold the same buffers. There is one for each power of two of a buffer's
// size, so hosts exchange little, and a large constant is not judged together with a small statistic.
type digests [bits.UintSize]uint64

// unequal stands for digests that differ.
const unequal = math.MaxUint64

func sizeClass(buffer *tensor.Tensor) int { return bits.Len(uint(len(buffer.Shards[0].Data))) }

func digest(buffers []*tensor.Tensor) (d digests) {
	for _, buffer := range buffers {
		sum := &d[sizeClass(buffer)]
		*sum = xxh3.Hash(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, *sum), xxh3.Hash(buffer.Shards[0].Data)))
	}
	return d
}

func (d *digests) merge(other digests) {
	for class := range d {
		if d[class] != other[class] {
			d[class] = unequal
		}
	}
}

// separate returns a rank's state with two entries for each buffer in which ranks may differ: rank
// 0's under its own key, which any reader finds, and every rank's under that key with [tree.ByRank].
func (d *digests) separate(state any, buffers []*tensor.Tensor, rank int) any {
	own := map[*tensor.Tensor]*tensor.Tensor{}
	for _, buffer := range buffers {
		if d[sizeClass(buffer)] == unequal {
			own[buffer] = new(*buffer).With(sharding.Layout{Kind: sharding.PerRank})
		}
	}
	if len(own) == 0 {
		return state
	}
	for buffer := range own {
		if buffer.Layout = (sharding.Layout{Kind: sharding.Custom}); rank != 0 {
			buffer.Shards = nil
		}
	}
	return addOwn(state, own)
}

func addOwn(value any, own map[*tensor.Tensor]*tensor.Tensor) any {
	switch value := value.(type) {
	case tree.Tuple:
		addOwn([]any(value), own)
	case []any:
		for i, child := range value {
			value[i] = addOwn(child, own)
		}
	case tree.Dict:
		for i, item := range value {
			value[i].Value = addOwn(item.Value, own)
			key, named := item.Key.(string)
			if buffer, _ := item.Value.(*tensor.Tensor); named && own[buffer] != nil {
				value = append(value, tree.Item{Key: key + tree.ByRank, Value: own[buffer]})
			}
		}
		return value
	}
	return value
}
