package tree

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/waypost/waypost/checkpoint/internal/jsonscan"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
)

// Flat is a state taken apart. [Decode] puts it together again from JSON and Tensors.
type Flat struct {
	// JSON is the structure and the plain values. It refers to Tensors by index.
	JSON []byte
	// Tensors holds each tensor once. A PerRank value is a U8 tensor of its JSON.
	Tensors []*tensor.Tensor
	// Names are the stored names of Tensors. A tied tensor goes by its first path.
	Names []string
	// Nodes lists every value, parents first, starting with the root.
	Nodes []Node
}

// Node is one value in a state.
type Node struct {
	// Name is the path joined by dots, escaped only if another path would give the same name.
	Name     string
	Escaped  bool
	Key      any // in the parent: a mapping's key, or a sequence's [Index]
	Value    any // as it was given
	Parent   int // -1 for the root
	Position int // among the parent's children
	End      int // Nodes[i+1:End] are the descendants of node i
	Tensor   int // index in Tensors, or -1
	// JSON is a plain leaf's encoding; for other nodes it only tells their type.
	JSON []byte
}

// Index is the key of a list's or tuple's element.
type Index int

// Flatten takes state apart. An error names the value that cannot be stored.
func Flatten(state any) (*Flat, error) {
	f := &flattener{tensorsAllowed: true}
	if err := f.add(-1, 0, nil, state, 0); err != nil {
		return nil, err
	}
	if err := f.separate(); err != nil {
		return nil, err
	}
	f.Names = make([]string, len(f.Tensors))
	for i := len(f.Nodes) - 1; i >= 0; i-- {
		if node := &f.Nodes[i]; node.Tensor >= 0 {
			f.Names[node.Tensor] = node.Name
		}
	}
	return &f.Flat, nil
}

type flattener struct {
	Flat
	tensorsAllowed bool
	tied           map[*tensor.Tensor]int
}

var errTensorInside = errors.New("a key or a PerRank value must be plain; give a tensor the layout sharding.PerRank instead")

// encodePlain returns the JSON of a key or a per-rank value.
func encodePlain(value any, depth int) ([]byte, error) {
	var f flattener
	err := f.add(-1, 0, nil, value, depth)
	return f.JSON, err
}

func (f *flattener) add(parent, position int, key, given any, depth int) error {
	at := len(f.Nodes)
	f.Nodes = append(f.Nodes, Node{Name: f.join(parent, key), Key: key, Value: given, Parent: parent, Position: position, Tensor: -1})
	value, err := normal(given)
	if err == nil && depth > MaxDepth {
		err = fmt.Errorf("nested more than %d deep, or it contains itself", MaxDepth)
	}
	if err != nil {
		return f.blame(at, err)
	}
	switch v := value.(type) {
	case *tensor.Tensor:
		err = f.addTensor(at, `{"tensor":`, v)
	case PerRank:
		data, plainErr := encodePlain(v.Value, depth+1)
		if plainErr != nil {
			return f.blame(at, plainErr)
		}
		err = f.addTensor(at, `{"per_rank":`, tensor.Of(data, len(data)).With(sharding.Layout{Kind: sharding.PerRank}))
	case []any:
		err = f.addSequence(at, `[`, v, `]`, depth)
	case Tuple:
		err = f.addSequence(at, `{"tuple":[`, v, `]}`, depth)
	case map[string]any:
		err = f.addMap(at, v, depth)
	case sortedMap:
		f.Nodes[at].Value = nil
		err = f.addSorted(at, v, depth)
	case Dict:
		err = f.addDict(at, v, depth)
	default:
		start := len(f.JSON)
		f.JSON = appendScalar(f.JSON, v)
		f.Nodes[at].JSON = f.JSON[start:]
	}
	f.Nodes[at].End = len(f.Nodes)
	return err
}

func (f *flattener) blame(at int, err error) error {
	if at == 0 {
		return err
	}
	return fmt.Errorf("%.200q: %w", f.Nodes[at].Name, err)
}

func (f *flattener) open(at int, opening string) {
	f.JSON = append(f.JSON, opening...)
	f.Nodes[at].JSON = f.JSON[len(f.JSON)-len(opening):]
}

func (f *flattener) addTensor(at int, opening string, t *tensor.Tensor) error {
	if !f.tensorsAllowed {
		return f.blame(at, errTensorInside)
	} else if f.tied == nil {
		f.tied = make(map[*tensor.Tensor]int, cap(f.Nodes))
	}
	index, seen := f.tied[t]
	if !seen {
		index = len(f.Tensors)
		f.tied[t], f.Tensors = index, append(f.Tensors, t)
	}
	f.Nodes[at].Tensor = index
	f.open(at, opening)
	f.JSON = append(jsonscan.AppendInt(f.JSON, index), '}')
	return nil
}

func (f *flattener) addSequence(at int, opening string, values []any, closing string, depth int) error {
	f.open(at, opening)
	for i, value := range values {
		f.JSON = jsonscan.Comma(f.JSON, i)
		if err := f.add(at, i, Index(i), value, depth+1); err != nil {
			return err
		}
	}
	f.JSON = append(f.JSON, closing...)
	return nil
}

// expect makes room for n more nodes. Growing by append alone would copy a large tree many times.
func (f *flattener) expect(n int) {
	if len(f.Nodes)+n > cap(f.Nodes) {
		n = max(n, len(f.Nodes))
		f.Nodes, f.JSON, f.Tensors = slices.Grow(f.Nodes, n), slices.Grow(f.JSON, 64*n), slices.Grow(f.Tensors, n)
	}
}

func (f *flattener) addMap(at int, m map[string]any, depth int) error {
	members, valid := make(sortedMap, 0, len(m)), true
	for key, value := range m {
		members, valid = append(members, member{key, value}), valid && utf8.ValidString(key)
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.key, b.key) })
	if valid {
		return f.addSorted(at, members, depth)
	}
	dict := make(Dict, len(members))
	for i, member := range members {
		dict[i] = Item{member.key, member.value}
	}
	return f.addDict(at, dict, depth)
}

func (f *flattener) addSorted(at int, members sortedMap, depth int) error {
	f.expect(len(members))
	f.open(at, `{"map":{`)
	for i, member := range members {
		f.JSON = append(jsonscan.AppendString(jsonscan.Comma(f.JSON, i), member.key), ':')
		if err := f.add(at, i, member.key, member.value, depth+1); err != nil {
			return err
		}
	}
	f.JSON = append(f.JSON, `}}`...)
	return nil
}

func (f *flattener) addDict(at int, dict Dict, depth int) error {
	f.expect(len(dict))
	f.open(at, `{"dict":[`)
	for i, item := range dict {
		f.JSON = jsonscan.Comma(f.JSON, i)
		if text, ok := item.Key.(string); ok {
			f.JSON = appendText(f.JSON, text)
		} else if key, err := encodePlain(item.Key, depth+1); err != nil {
			return f.blame(at, fmt.Errorf("key %d: %w", i, err))
		} else {
			f.JSON = append(f.JSON, key...)
		}
		f.JSON = append(f.JSON, ',')
		if err := f.add(at, i, item.Key, item.Value, depth+1); err != nil {
			return err
		}
	}
	f.JSON = append(f.JSON, `]}`...)
	return nil
}

func appendScalar(b []byte, value any) []byte {
	switch v := value.(type) {
	case bool:
		return strconv.AppendBool(b, v)
	case int:
		return jsonscan.AppendInt(b, v)
	case *big.Int:
		return append(v.Append(append(b, `{"int":"`...), 16), `"}`...)
	case float64:
		text := strconv.FormatFloat(v, 'g', -1, 64)
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return append(append(append(b, `{"float":"`...), text...), `"}`...)
		}
		if b = append(b, text...); !strings.ContainsAny(text, ".e") {
			b = append(b, ".0"...)
		}
		return b
	case string:
		return appendText(b, v)
	case []byte:
		return append(base64.StdEncoding.AppendEncode(append(b, `{"bytes":"`...), v), `"}`...)
	}
	return append(b, "null"...)
}

func appendText(b []byte, text string) []byte {
	if utf8.ValidString(text) {
		return jsonscan.AppendString(b, text)
	}
	return append(base64.StdEncoding.AppendEncode(append(b, `{"text":"`...), []byte(text)), `"}`...)
}
