package bind

import (
	"fmt"
	"math/big"
	"reflect"
	"slices"

	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
)

// Finish puts the saved plain values into the template, once the requests have been served.
// It returns the saved tree, holding the template's tensors.
func (b *Binding) Finish() (any, error) {
	for given, filled := range b.adopted {
		*given = *filled
	}
	state, err := tree.Decode(b.set.Tree, b.tensors)
	if err != nil {
		return nil, b.set.Inconsistent("%v", err)
	}
	var restored []any // by saved node
	for _, s := range b.slots {
		node := &b.template.Nodes[s.node]
		if t, _ := node.Value.(*tensor.Tensor); t != nil || s.saved < 0 || s.node == 0 && !isPointer(node.Value) {
			continue
		}
		if restored == nil {
			restored = make([]any, len(b.saved.Nodes))
			restored[0] = state
		}
		if err := b.put(node, b.valueAt(restored, s.saved)); err != nil {
			return nil, mismatch("%q: %w", node.Name, err)
		}
	}
	return state, nil
}

// valueAt returns saved node i of the restored tree, whose root is known[0].
func (b *Binding) valueAt(known []any, i int) any {
	if i == 0 || known[i] != nil {
		return known[i]
	}
	switch node := &b.saved.Nodes[i]; parent := b.valueAt(known, node.Parent).(type) {
	case map[string]any:
		known[i] = parent[node.Key.(string)]
	case tree.Dict:
		known[i] = parent[node.Position].Value
	case tree.Tuple:
		known[i] = parent[node.Position]
	case []any:
		known[i] = parent[node.Position]
	}
	return known[i]
}

func (b *Binding) put(node *tree.Node, value any) error {
	given := node.Value
	if holder, isPerRank := given.(tree.PerRank); isPerRank && isPointer(holder.Value) {
		if saved, isPerRank := value.(tree.PerRank); isPerRank {
			value = saved.Value
		}
		given = holder.Value
	}
	if isPointer(given) {
		return assign(reflect.ValueOf(given).Elem(), value)
	}
	parent := reflect.Indirect(reflect.ValueOf(b.template.Nodes[node.Parent].Value))
	if parent.Kind() == reflect.Interface {
		parent = parent.Elem()
	}
	if dict, isDict := parent.Interface().(tree.Dict); isDict {
		dict[node.Position].Value = value
		return nil
	}
	if parent.Kind() == reflect.Map {
		return assignItem(parent, tree.Item{Key: node.Key, Value: value})
	}
	return assign(parent.Index(node.Position), value)
}

// assign stores a restored value in a variable of any type that could have been saved as it.
func assign(dst reflect.Value, value any) error {
	src := reflect.ValueOf(value)
	switch {
	case !dst.CanSet():
	case value == nil && slices.Contains([]reflect.Kind{reflect.Interface, reflect.Pointer, reflect.Map, reflect.Slice}, dst.Kind()):
		dst.SetZero()
		return nil
	case value == nil:
	case src.Type().AssignableTo(dst.Type()):
		dst.Set(src)
		return nil
	case dst.Kind() == reflect.Map && isMapping(value):
		return assignMap(dst, value)
	case src.Kind() == reflect.Slice && (dst.Kind() == reflect.Slice || dst.Kind() == reflect.Array && dst.Len() == src.Len()):
		if dst.Kind() == reflect.Slice {
			dst.Set(reflect.MakeSlice(dst.Type(), src.Len(), src.Len()))
		}
		for i := range src.Len() {
			if err := assign(dst.Index(i), src.Index(i).Interface()); err != nil {
				return err
			}
		}
		return nil
	case assignScalar(dst, value):
		return nil
	}
	return fmt.Errorf("the saved %T does not fit a %v", value, dst.Type())
}

func assignScalar(dst reflect.Value, value any) bool {
	var converted any
	switch v := value.(type) {
	case int:
		if dst.CanInt() && !dst.OverflowInt(int64(v)) || dst.CanUint() && v >= 0 && !dst.OverflowUint(uint64(v)) {
			converted = v
		} else if dst.Type() == reflect.TypeFor[*big.Int]() {
			converted = big.NewInt(int64(v))
		}
	case *big.Int:
		if dst.CanUint() && v.IsUint64() && !dst.OverflowUint(v.Uint64()) {
			converted = v.Uint64()
		}
	case float64:
		if dst.CanFloat() && !dst.OverflowFloat(v) {
			converted = v
		}
	case bool, string:
		if dst.Kind() == reflect.TypeOf(v).Kind() {
			converted = v
		}
	}
	if converted != nil {
		dst.Set(reflect.ValueOf(converted).Convert(dst.Type()))
	}
	return converted != nil
}

func assignMap(dst reflect.Value, mapping any) error {
	items, _ := mapping.(tree.Dict)
	byName, _ := mapping.(map[string]any)
	for key, value := range byName {
		items = append(items, tree.Item{Key: key, Value: value})
	}
	dst.Set(reflect.MakeMap(dst.Type()))
	for _, item := range items {
		if err := assignItem(dst, item); err != nil {
			return err
		}
	}
	return nil
}

func assignItem(dst reflect.Value, item tree.Item) error {
	key, value := reflect.New(dst.Type().Key()).Elem(), reflect.New(dst.Type().Elem()).Elem()
	if err := assign(key, item.Key); err != nil {
		return err
	}
	if !key.Comparable() {
		return fmt.Errorf("a %T cannot be the key of a Go map; use a tree.Dict", item.Key)
	}
	if err := assign(value, item.Value); err != nil {
		return err
	}
	dst.SetMapIndex(key, value)
	return nil
}
