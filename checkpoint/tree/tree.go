// Package tree defines the values that a checkpoint holds, their names and their JSON form.
//
// A state is a tree of ordinary Go values:
//
//	saved                              restored as
//	*tensor.Tensor                     *tensor.Tensor
//	nil, bool, string, []byte          the same
//	any integer type, *big.Int         int, or *big.Int if it does not fit
//	float32, float64 (NaN too)         float64
//	a map with string keys             map[string]any
//	Dict, any other map                Dict
//	any other slice or array           []any
//	Tuple, PerRank                     the same
//	a pointer to any of these          what it points to; in a template, it is assigned
package tree

import (
	"cmp"
	"fmt"
	"math/big"
	"reflect"
	"slices"

	"github.com/waypost/waypost/checkpoint/tensor"
)

// MaxDepth limits the nesting of a state.
const MaxDepth = 100

// Dict is an ordered mapping whose keys may be any plain values. 0 and "0" are different keys.
type Dict []Item

// Item is one entry of a Dict.
type Item struct{ Key, Value any }

// Tuple is a sequence that stays distinct from a list, as in Python.
type Tuple []any

// PerRank is a plain value that differs from rank to rank, such as a random generator's state.
// It restores only on as many ranks as saved it. For a tensor, use the layout sharding.PerRank.
type PerRank struct{ Value any }

// sortedMap is a map[string]any in the order of its JSON.
type sortedMap []member

type member struct {
	key   string
	value any
}

// normal converts the top level of value to one of the types that a restore returns.
func normal(value any) (any, error) {
	switch v := value.(type) {
	case nil, bool, int, float64, string, []byte, []any, map[string]any, sortedMap, Dict, Tuple, PerRank:
		return value, nil
	case *tensor.Tensor:
		if v == nil {
			return nil, nil
		}
		return v, nil
	case *big.Int:
		return shrink(v), nil
	}
	v := reflect.ValueOf(value)
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		return v.Bool(), nil
	case kind == reflect.String:
		return v.String(), nil
	case v.CanInt():
		return int(v.Int()), nil
	case v.CanUint():
		return shrink(new(big.Int).SetUint64(v.Uint())), nil
	case v.CanFloat():
		return v.Float(), nil
	case kind == reflect.Slice || kind == reflect.Array:
		list := make([]any, v.Len())
		for i := range list {
			list[i] = v.Index(i).Interface()
		}
		return list, nil
	case kind == reflect.Map:
		return normalMap(v), nil
	case kind == reflect.Pointer && v.IsNil():
		return nil, nil
	case kind == reflect.Pointer:
		if target := v.Elem().Interface(); reflect.ValueOf(target).Kind() != reflect.Pointer {
			return normal(target)
		}
	}
	return nil, fmt.Errorf("a %T cannot be stored; use maps, slices, numbers, strings, bytes and *tensor.Tensor", value)
}

func shrink(n *big.Int) any {
	switch {
	case n == nil:
		return nil
	case n.IsInt64():
		return int(n.Int64())
	}
	return n
}

func normalMap(v reflect.Value) any {
	if v.Type().Key().Kind() == reflect.String {
		m := make(map[string]any, v.Len())
		for key, value := range v.Seq2() {
			m[key.String()] = value.Interface()
		}
		return m
	}
	dict := make(Dict, 0, v.Len())
	for key, value := range v.Seq2() {
		dict = append(dict, Item{key.Interface(), value.Interface()})
	}
	slices.SortFunc(dict, func(a, b Item) int {
		x, y := escapeKey(a.Key), escapeKey(b.Key)
		return cmp.Or(len(x)-len(y), cmp.Compare(x, y))
	})
	return dict
}
