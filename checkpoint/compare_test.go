package checkpoint_test

import (
	"bytes"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"slices"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
)

// same compares two states by type, structure, bits and ties, without the code under test.
func same(got, want any) error {
	return comparison{map[*tensor.Tensor]*tensor.Tensor{}, map[*tensor.Tensor]*tensor.Tensor{}}.same("", got, want)
}

type comparison struct {
	forth, back map[*tensor.Tensor]*tensor.Tensor
}

func (c comparison) same(path string, got, want any) error {
	if reflect.TypeOf(got) != reflect.TypeOf(want) {
		return fmt.Errorf("%s: got a %T, want a %T", path, got, want)
	}
	var equal bool
	switch want := want.(type) {
	case *tensor.Tensor:
		equal = c.sameTensor(got.(*tensor.Tensor), want)
	case float64:
		equal = math.Float64bits(got.(float64)) == math.Float64bits(want) || math.IsNaN(want) && math.IsNaN(got.(float64))
	case *big.Int:
		equal = want.Cmp(got.(*big.Int)) == 0
	case []byte:
		equal = bytes.Equal(got.([]byte), want)
	case tree.PerRank:
		return c.same(path, got.(tree.PerRank).Value, want.Value)
	case tree.Item:
		return c.same(path, []any{got.(tree.Item).Key, got.(tree.Item).Value}, []any{want.Key, want.Value})
	case []any, tree.Tuple, tree.Dict, map[string]any, checkpoint.Ranks:
		return c.sameMembers(path, reflect.ValueOf(got), reflect.ValueOf(want))
	default:
		equal = got == want
	}
	if !equal {
		return fmt.Errorf("%s: got %.300s, want %.300s", path, fmt.Sprint(got), fmt.Sprint(want))
	}
	return nil
}

func (c comparison) sameMembers(path string, got, want reflect.Value) error {
	if got.Len() != want.Len() {
		return fmt.Errorf("%s: got %d members, want %d", path, got.Len(), want.Len())
	}
	for key, value := range want.Seq2() {
		var other reflect.Value
		if got.Kind() != reflect.Map {
			other = got.Index(int(key.Int()))
		} else if other = got.MapIndex(key); !other.IsValid() {
			return fmt.Errorf("%s: %v is missing", path, key)
		}
		if err := c.same(fmt.Sprint(path, "/", key), other.Interface(), value.Interface()); err != nil {
			return err
		}
	}
	return nil
}

func (c comparison) sameTensor(got, want *tensor.Tensor) bool {
	if c.forth[got] != nil || c.back[want] != nil {
		return c.forth[got] == want
	}
	c.forth[got], c.back[want] = want, got
	data := func(t *tensor.Tensor) (all []byte) {
		for _, shard := range t.Shards {
			all = append(all, shard.Data...)
		}
		return all
	}
	return got.DType == want.DType && slices.Equal(got.Shape, want.Shape) && got.Layout.Equal(want.Layout) &&
		bytes.Equal(data(got), data(want))
}
