// Package bind matches a checkpoint's tree with a template, and fills the template in.
package bind

import (
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strings"

	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
)

// slot is a place in the template that takes one saved value: a tensor, a pointer, a PerRank, or
// a largest subtree with none of them.
type slot struct {
	node  int
	saved int // the saved node that it takes, or -1
}

// match pairs a template's slots with saved nodes.
type match struct {
	saved, template *tree.Flat
	rename          func(string) string
	slots           []slot
	byName, byPath  map[string]int // of slots; byPath only where some name is escaped
	strays          []int          // saved leaves that no slot takes
}

func newMatch(saved, template *tree.Flat, rename func(string) string) (*match, error) {
	m := &match{saved: saved, template: template, rename: rename, byName: make(map[string]int, len(template.Tensors))}
	m.findSlots()
	escaped := func(node tree.Node) bool { return node.Escaped }
	if slices.ContainsFunc(saved.Nodes, escaped) || slices.ContainsFunc(template.Nodes, escaped) {
		m.byPath = map[string]int{}
	}
	for i, s := range m.slots {
		if node := &template.Nodes[s.node]; !node.Escaped {
			m.byName[node.Name] = i
		}
		if m.byPath != nil {
			m.byPath[template.Path(s.node)] = i
		}
	}
	return m, m.pair()
}

func isPointer(value any) bool {
	switch value.(type) {
	case *tensor.Tensor, *big.Int:
		return false
	}
	v := reflect.ValueOf(value)
	return v.Kind() == reflect.Pointer && !v.IsNil()
}

func isMapping(value any) bool {
	_, isDict := value.(tree.Dict)
	return isDict || reflect.ValueOf(value).Kind() == reflect.Map
}

func (m *match) findSlots() {
	nodes := m.template.Nodes
	open := make([]bool, len(nodes))
	open[0] = isMapping(nodes[0].Value)
	for i := len(nodes) - 1; i > 0; i-- {
		if open[i] || nodes[i].Tensor >= 0 || isPointer(nodes[i].Value) {
			open[nodes[i].Parent] = true
		}
	}
	m.slots = make([]slot, 0, len(m.template.Tensors)+64)
	for i := 0; i < len(nodes); i++ {
		if !open[i] {
			m.slots, i = append(m.slots, slot{i, -1}), nodes[i].End-1
		}
	}
}

func (m *match) pair() error {
	nodes := m.saved.Nodes
	for i := 0; i < len(nodes); i++ {
		name := nodes[i].Name
		if m.rename != nil && i > 0 {
			if name = m.rename(name); name == "" {
				continue
			}
		}
		at, found := m.lookup(i, name)
		if !found {
			if i > 0 && nodes[i].End == i+1 {
				m.strays = append(m.strays, i)
			}
			continue
		}
		s := &m.slots[at]
		if s.saved >= 0 {
			return fmt.Errorf("the saved values %q and %q both go to %q", nodes[s.saved].Name, nodes[i].Name, m.template.Nodes[s.node].Name)
		}
		s.saved, i = i, nodes[i].End-1
	}
	return nil
}

func (m *match) lookup(saved int, name string) (at int, found bool) {
	if node := &m.saved.Nodes[saved]; m.byPath != nil && name == node.Name {
		if at, found = m.byPath[m.saved.Path(saved)]; found || node.Escaped {
			return at, found
		}
	}
	at, found = m.byName[name]
	return at, found
}

// some quotes the first few names.
func some(names []string) string {
	const shown = 5
	quoted := make([]string, min(len(names), shown))
	for i := range quoted {
		quoted[i] = fmt.Sprintf("%q", names[i])
	}
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), len(names)-shown)
	}
	return strings.Join(quoted, ", ")
}
