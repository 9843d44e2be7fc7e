package inspect

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
)

// DiffOptions choose what to compare. The zero value compares everything.
type DiffOptions struct {
	// Model compares only the models, by the names that an export gives them.
	Model bool
	// Pattern keeps only matching names, as in [Describe].
	Pattern  string
	Progress convert.Progress
}

// A Report says how two states differ.
type Report struct {
	Equal       bool         `json:"equal"`
	Compared    int          `json:"compared"`    // names in either state
	Differences []Difference `json:"differences"` // by name
}

// The kinds of difference.
const (
	OnlyInA  = "only_in_a"
	OnlyInB  = "only_in_b"
	Type     = "type"     // the dtypes, shapes or numbers of ranks differ, only one is a tensor, or the containers' or keys' types differ
	Plain    = "value"    // two plain values differ
	Elements = "elements" // two tensors of one type differ
)

// A Difference is one name whose values differ. A per-rank value has one for each rank that does.
type Difference struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	// A and B describe the two sides: a plain value's JSON, or a tensor's dtype and shape.
	A string `json:"a,omitempty"`
	B string `json:"b,omitempty"`
	*Distance
}

// Diff compares two states bit for bit, name by name. Steps, metadata, meshes, layouts, ties, the
// order of keys and compression play no part, nor does whether a dot in a name parts two keys.
func Diff(ctx context.Context, a, b *convert.Source, options DiffOptions) (Report, error) {
	sides := map[string]*[2]operand{}
	for i, source := range []*convert.Source{a, b} {
		leaves := convert.Leaves(source.Tree())
		if options.Model {
			leaves, _ = convert.SplitModel(source.Tree())
		}
		for _, leaf := range matching(leaves, options.Pattern) {
			if sides[leaf.Name] == nil {
				sides[leaf.Name] = new([2]operand)
			}
			sides[leaf.Name][i] = operand{source, leaf.Node}
		}
	}
	if len(sides) == 0 {
		return Report{}, fmt.Errorf("no name in either checkpoint matches %q", options.Pattern)
	}
	d := differ{found: []Difference{}, seen: map[Difference]bool{}}
	// In the order of their names, tensors lie mostly in the order of their files.
	for _, name := range slices.Sorted(maps.Keys(sides)) {
		pair := sides[name]
		if err := d.add(ctx, name, pair[0], pair[1]); err != nil {
			return Report{}, err
		}
		d.addPath(pair[0], pair[1])
	}
	if err := measure(ctx, d.pairs, options.Progress); err != nil {
		return Report{}, err
	}
	for _, p := range d.pairs {
		if p.Differing > 0 {
			d.found = append(d.found, p.Difference)
		}
	}
	slices.SortFunc(d.found, func(a, b Difference) int { return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.A, b.A)) })
	return Report{len(d.found) == 0, len(sides), d.found}, nil
}

// An operand is one side's leaf. Its node is nil if that side lacks the name.
type operand struct {
	source *convert.Source
	node   *tree.Node
}

func (o operand) tensor() *tensor.Tensor { return o.source.Tree().Tensors[o.node.Tensor] }

func tensorType(dtype tensor.DType, shape []int) string { return fmt.Sprint(dtype, " ", shape) }

// String is equal for two operands if and only if nothing but their stored data can differ.
func (o operand) String() string {
	switch {
	case o.node == nil:
		return ""
	case o.node.Tensor < 0:
		return string(plainJSON(o.node))
	case isPerRankValue(o.node):
		return fmt.Sprintf("a value on each of %d ranks", o.source.Info().Mesh.Size())
	case o.tensor().Layout.Kind == sharding.PerRank:
		return fmt.Sprintf("%v on each of %d ranks", o.tensor().DType, o.source.Info().Mesh.Size())
	}
	return tensorType(o.tensor().DType, o.tensor().Shape)
}

// shapes returns the shape of each rank's copy of a per-rank tensor, or else the one shape.
func (o operand) shapes(ctx context.Context) (shapes [][]int, err error) {
	if o.tensor().Layout.Kind != sharding.PerRank {
		return [][]int{o.tensor().Shape}, nil
	}
	parts, err := o.source.Parts(ctx, o.node.Name)
	for _, part := range parts {
		shapes = append(shapes, part.Box.Shape)
	}
	return shapes, err
}

type differ struct {
	found []Difference
	pairs []*pair             // whose data is still to be compared
	seen  map[Difference]bool // among containers and keys
}

func (d *differ) add(ctx context.Context, name string, a, b operand) error {
	difference := Difference{Name: name, A: a.String(), B: b.String()}
	switch {
	case b.node == nil:
		difference.Kind = OnlyInA
	case a.node == nil:
		difference.Kind = OnlyInB
	case difference.A == difference.B && a.node.Tensor < 0:
		return nil
	case difference.A == difference.B:
		return d.addData(ctx, name, a, b)
	case a.node.Tensor < 0 && b.node.Tensor < 0:
		difference.Kind = Plain
	default:
		difference.Kind = Type
	}
	d.found = append(d.found, difference)
	return nil
}

// addPath compares what two leaves' equal names hide: the types of their containers and keys.
func (d *differ) addPath(a, b operand) {
	for a.node != nil && b.node != nil && a.node.Parent >= 0 && b.node.Parent >= 0 {
		parentA, parentB := &a.source.Tree().Nodes[a.node.Parent], &b.source.Tree().Nodes[b.node.Parent]
		keyA, keyB := keyOf(a.node), keyOf(b.node)
		if strings.Trim(keyA, `"`) != strings.Trim(keyB, `"`) {
			return
		}
		difference := Difference{Name: parentA.Name, Kind: Type, A: containerOf(parentA), B: containerOf(parentB)}
		if difference.A == difference.B {
			difference = Difference{Name: a.node.Name, Kind: Type, A: "key " + keyA, B: "key " + keyB}
		}
		if difference.A != difference.B && !d.seen[difference] {
			d.seen[difference], d.found = true, append(d.found, difference)
		}
		a.node, b.node = parentA, parentB
	}
}

// keyOf returns a node's key as its name has it, and in quotes if it is a string.
func keyOf(node *tree.Node) string {
	if text, isText := node.Key.(string); isText {
		return `"` + text + `"`
	}
	flat, _ := tree.Flatten(node.Key) // it was stored, so it can be
	return string(flat.JSON)
}

func containerOf(node *tree.Node) string {
	switch string(node.JSON) {
	case `[`:
		return "a list"
	case `{"tuple":[`:
		return "a tuple"
	}
	return "a mapping"
}

func (d *differ) addData(ctx context.Context, name string, a, b operand) error {
	var shapes [2][][]int
	for i, o := range []operand{a, b} {
		var err error
		if shapes[i], err = o.shapes(ctx); err != nil {
			return err
		}
	}
	for rank := range shapes[0] {
		p := &pair{dtype: a.tensor().DType, shape: shapes[0][rank]}
		p.Difference = Difference{name, Elements, tensorType(p.dtype, p.shape), tensorType(p.dtype, shapes[1][rank]), nil}
		if a.tensor().Layout.Kind == sharding.PerRank {
			p.Name = tree.RankName(name, rank)
		}
		var err error
		for i, o := range []operand{a, b} {
			if p.read[i], p.size[i], err = o.source.Source(ctx, checkpoint.Slice{Name: o.node.Name, Rank: rank}); err != nil {
				return err
			}
		}
		switch {
		case isPerRankValue(a.node):
			err = d.addRankValue(ctx, p)
		case p.A != p.B:
			p.Kind = Type
			d.found = append(d.found, p.Difference)
		default:
			p.Distance = &Distance{Total: sharding.Elements(p.shape)}
			d.pairs = append(d.pairs, p)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addRankValue compares one rank's plain value, which is stored as a tensor of its JSON.
func (d *differ) addRankValue(ctx context.Context, p *pair) error {
	var texts [2][]byte
	for i := range texts {
		texts[i] = make([]byte, p.size[i])
		if err := p.read[i](ctx, texts[i], 0); err != nil {
			return err
		}
	}
	if !bytes.Equal(texts[0], texts[1]) {
		d.found = append(d.found, Difference{Name: p.Name, Kind: Plain, A: string(texts[0]), B: string(texts[1])})
	}
	return nil
}
