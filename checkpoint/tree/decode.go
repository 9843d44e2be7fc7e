package tree

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/big"
	"slices"
	"strconv"

	"github.com/waypost/waypost/checkpoint/internal/jsonscan"
	"github.com/waypost/waypost/checkpoint/tensor"
)

// Decode builds the state that a [Flat]'s JSON and Tensors describe. A nil tensor gives nil, and a
// PerRank value whose tensor holds no data gives PerRank{}.
func Decode(data []byte, tensors []*tensor.Tensor) (any, error) {
	return decoder{jsonscan.New(data), tensors, false}.state()
}

// Parse is Flatten of what Decode returns, without building the maps: their nodes have no Value.
func Parse(data []byte, tensors []*tensor.Tensor) (*Flat, error) {
	state, err := decoder{jsonscan.New(data), tensors, true}.state()
	if err != nil {
		return nil, err
	}
	return Flatten(state)
}

type decoder struct {
	*jsonscan.Scanner
	tensors []*tensor.Tensor
	noMaps  bool
}

func (d decoder) state() (any, error) {
	state := d.value()
	if err := d.End(); err != nil {
		return nil, fmt.Errorf("state tree: %w", err)
	}
	return state, nil
}

func (d decoder) value() any {
	switch d.Peek() {
	case '"':
		return string(d.Text())
	case '[':
		return d.list()
	case '{':
		value := d.tagged(d.Tag())
		d.EndTag()
		return value
	}
	switch {
	case d.Word("null"):
		return nil
	case d.Word("true"):
		return true
	case d.Word("false"):
		return false
	}
	number := d.Number()
	if bytes.ContainsAny(number, ".eE") {
		return d.float(number)
	}
	n, err := strconv.Atoi(string(number))
	d.Fail(err)
	return n
}

func (d decoder) tagged(tag []byte) any {
	switch string(tag) {
	case "tensor":
		if t := d.tensor(); t != nil {
			return t
		}
	case "per_rank":
		return d.perRank()
	case "map":
		return d.mapping()
	case "dict":
		return d.dict()
	case "tuple":
		return Tuple(d.list())
	case "bytes":
		return d.bytes()
	case "text":
		return string(d.bytes())
	case "float":
		return d.float(d.Text())
	case "int":
		if n, ok := new(big.Int).SetString(string(d.Text()), 16); ok {
			return shrink(n)
		}
		d.Failf("expected a hexadecimal integer")
	default:
		d.Failf("unknown type %.40q", tag)
	}
	return nil
}

func (d decoder) list() []any {
	list := []any{}
	for range d.Array() {
		list = append(list, d.value())
	}
	return list
}

func (d decoder) mapping() any {
	var members sortedMap
	for key := range d.Object() {
		if len(members) == cap(members) {
			members = slices.Grow(members, len(members)+4)
		}
		members = append(members, member{string(key), d.value()})
	}
	if d.noMaps {
		return members
	}
	m := make(map[string]any, len(members))
	for _, member := range members {
		m[member.key] = member.value
	}
	return m
}

func (d decoder) dict() Dict {
	list := d.list()
	if len(list)%2 != 0 {
		d.Failf("a dict's last key has no value")
	}
	dict := make(Dict, len(list)/2)
	for i := range dict {
		dict[i] = Item{list[2*i], list[2*i+1]}
	}
	return dict
}

func (d decoder) float(text []byte) float64 {
	v, err := strconv.ParseFloat(string(text), 64)
	d.Fail(err)
	return v
}

func (d decoder) bytes() []byte {
	data, err := base64.StdEncoding.AppendDecode([]byte{}, d.Text())
	d.Fail(err)
	return data
}

func (d decoder) tensor() *tensor.Tensor {
	index := d.Int()
	if index >= len(d.tensors) {
		d.Failf("there is no tensor %d", index)
		return nil
	}
	return d.tensors[index]
}

func (d decoder) perRank() any {
	t := d.tensor()
	switch {
	case t == nil:
		return nil
	case len(t.Shards) == 0 || t.Shards[0].Data == nil:
		return PerRank{}
	}
	value, err := Decode(t.Shards[0].Data, nil)
	d.Fail(err)
	return PerRank{value}
}
