package checkpoint_test

import (
	"cmp"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
)

// global is a whole tensor, as a leaf of a random tree.
type global struct {
	dtype tensor.DType
	shape []int
	data  []byte
}

func noise(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func drawGlobal(t *rapid.T) *global {
	g := &global{dtype: tensor.DType(rapid.IntRange(int(tensor.Bool), int(tensor.F8E5M2FNUZ)).Draw(t, "dtype"))}
	g.shape = rapid.SliceOfN(rapid.SampledFrom([]int{5, 1, 2, 3, 7, 9, 0}), 0, 4).Draw(t, "shape")
	if n := sharding.Elements(g.shape); n > 1 && rapid.IntRange(0, 50).Draw(t, "size") == 25 {
		g.shape[rapid.IntRange(0, len(g.shape)-1).Draw(t, "long")] *= 700_000 / g.dtype.Bytes(n) // several blocks
	}
	g.data = noise(rapid.Byte().Draw(t, "seed"), g.dtype.Bytes(sharding.Elements(g.shape)))
	return g
}

var (
	awkwardKeys = []any{"a", "b", "a.b", "0", 0, 1, "", ".", "%", "%2E", "a%2Eb", "%=0", "a@0", "__metadata__", "é\"\\\n", "\xff", nil, "null", true, 0.5, tree.Tuple{1, "a"}}
	plainValues = []any{nil, true, false, 0, -1, math.MaxInt64, new(big.Int).Lsh(big.NewInt(-3), 100), 1.0, math.Copysign(0, -1), 1e300, 5e-324,
		math.NaN(), math.Inf(-1), "", "NaN", "\x00\xfe", "日本", []byte{}, []byte{0, 255}}
)

func drawTree(t *rapid.T, depth int, globals *[]*global) any {
	kind := rapid.IntRange(0, min(2+4*depth, 8)).Draw(t, "kind")
	if depth == 3 {
		kind = 3 + kind%4
	}
	switch {
	case kind == 1:
		return rapid.SampledFrom(plainValues).Draw(t, "plain")
	case kind == 2 && len(*globals) > 0:
		return (*globals)[rapid.IntRange(0, len(*globals)-1).Draw(t, "tie")]
	case kind <= 2 || kind > 6:
		*globals = append(*globals, drawGlobal(t))
		return (*globals)[len(*globals)-1]
	}
	list, dict, m := []any{}, tree.Dict{}, map[string]any{}
	for _, i := range rapid.SliceOfNDistinct(rapid.IntRange(0, len(awkwardKeys)-1), 0, 5, rapid.ID).Draw(t, "keys") {
		value := drawTree(t, depth-1, globals)
		list, dict = append(list, value), append(dict, tree.Item{Key: awkwardKeys[i], Value: value})
		if key, isText := awkwardKeys[i].(string); isText && key != "\xff" {
			m[key] = value
		}
	}
	return []any{dict, m, list, tree.Tuple(list)}[kind-3]
}

// world lays the tensors of a tree over a mesh.
type world struct {
	mesh    sharding.Mesh
	hosts   int
	layouts map[*global]sharding.Layout
}

func drawWorld(t *rapid.T, globals []*global) world {
	w := world{layouts: map[*global]sharding.Layout{}}
	for _, name := range []string{"x", "y", "z"}[:rapid.IntRange(1, 3).Draw(t, "axes")] {
		w.mesh = append(w.mesh, sharding.Axis{Name: name, Size: rapid.IntRange(1, min(4, 8/w.mesh.Size())).Draw(t, name)})
	}
	w.hosts = rapid.IntRange(1, min(3, w.mesh.Size())).Draw(t, "hosts")
	for _, g := range globals {
		layout := sharding.Layout{Kind: rapid.SampledFrom([]sharding.Kind{sharding.Sharded, sharding.Sharded, sharding.Custom, sharding.Replicated, sharding.Unspecified}).Draw(t, "layout")}
		switch {
		case len(g.shape) == 0:
			layout.Kind %= 2
		case layout.Kind == sharding.Custom:
			for _, axis := range w.mesh[1:] {
				layout.Replicas = append(layout.Replicas, axis.Name)
			}
		case layout.Kind == sharding.Sharded:
			layout.Spec = make(sharding.Spec, len(g.shape))
			for _, axis := range rapid.Permutation(w.mesh).Draw(t, "order") {
				if d := rapid.IntRange(0, len(g.shape)).Draw(t, "dim"); d < len(g.shape) {
					layout.Spec[d] = append(layout.Spec[d], axis.Name)
				}
			}
		}
		w.layouts[g] = layout
	}
	return w
}

// boxes deals out a Custom tensor's last dimension in two rounds.
func (w world) boxes(g *global, rank int) (boxes []sharding.Box) {
	if layout := w.layouts[g]; layout.Kind != sharding.Custom {
		return []sharding.Box{layout.Spec.Box(w.mesh, g.shape, rank)}
	}
	coord, size := w.mesh.Coord(rank, "x")
	for round := range 2 {
		box, last := sharding.Whole(g.shape), len(g.shape)-1
		start, end := sharding.Split(g.shape[last], 2*size, round*size+coord)
		box.Offset[last], box.Shape[last] = start, end-start
		boxes = append(boxes, box)
	}
	return boxes
}

// view returns what rank holds of a tree, or a template for it.
func (w world) view(node any, rank int, blank bool, made map[*global]*tensor.Tensor) any {
	each := func(values []any) []any {
		values = slices.Clone(values)
		for i := range values {
			values[i] = w.view(values[i], rank, blank, made)
		}
		return values
	}
	switch node := node.(type) {
	case *global:
		if made[node] == nil {
			made[node] = &tensor.Tensor{DType: node.dtype, Shape: node.shape, Layout: w.layouts[node]}
			for _, box := range w.boxes(node, rank) {
				data := make([]byte, node.dtype.Bytes(box.Elements()))
				if !blank {
					data = cutOut(node.data, node.dtype.Bytes(1), node.shape, box)
				}
				made[node].Shards = append(made[node].Shards, tensor.Shard{Box: box, Data: data})
			}
		}
		return made[node]
	case []any:
		return each(node)
	case tree.Tuple:
		return tree.Tuple(each(node))
	case tree.Dict:
		dict := slices.Clone(node)
		for i := range dict {
			dict[i].Value = w.view(dict[i].Value, rank, blank, made)
		}
		return dict
	case map[string]any:
		m := map[string]any{}
		for key, value := range node {
			m[key] = w.view(value, rank, blank, made)
		}
		return m
	}
	if blank {
		return "blank"
	}
	return node
}

func (w world) state(root any, host int, blank bool) checkpoint.Ranks {
	ranks := checkpoint.Ranks{}
	for rank := host; rank < w.mesh.Size(); rank += w.hosts {
		ranks[rank] = map[string]any{"root": w.view(root, rank, blank, map[*global]*tensor.Tensor{}), "root.0": 1}
	}
	return ranks
}

func TestRandomTreesOnRandomMeshes(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var globals []*global
		root := drawTree(t, 3, &globals)
		from, to := drawWorld(t, globals), drawWorld(t, globals)
		disk := newDisk(t)
		j := startJob(t, disk, from.hosts, checkpoint.Options{Mesh: from.mesh, Compress: rapid.Bool().Draw(t, "compress")})
		ok(t, j.each(func(host int, m *checkpoint.Manager) error {
			if _, err := m.SaveAsync(ctx, 1, from.state(root, host, false), checkpoint.SaveOptions{}); err != nil {
				return err
			}
			want, none := from.state(root, host, false), checkpoint.Ranks{}
			for rank := range want {
				none[rank] = nil
			}
			restored, err := m.Restore(ctx, none, checkpoint.RestoreOptions{})
			return cmp.Or(m.Wait(ctx), err, same(restored.State, want))
		})...)
		j.close()

		j = startJob(t, disk, to.hosts, checkpoint.Options{Mesh: to.mesh})
		ok(t, j.each(func(host int, m *checkpoint.Manager) error {
			template, want := to.state(root, host, true), to.state(root, host, false)
			restored, err := m.Restore(ctx, template, checkpoint.RestoreOptions{})
			return cmp.Or(err, same(template, want), same(restored.State, want))
		})...)

		r, err := checkpoint.Open(ctx, disk.Dir())
		ok(t, err)
		defer r.Close()
		streamed, err := r.Stream(ctx, to.mesh, nil)
		ok(t, err, r.Verify(ctx, nil))
		template := from.state(root, 0, true)
		_, err = load(saveAlone(t, streamed, checkpoint.Options{Mesh: to.mesh}), template, checkpoint.LoadOptions{Mesh: from.mesh})
		ok(t, err, same(template, from.state(root, 0, false)))
	})
}

func TestAnyRangeOfAnyBox(t *testing.T) {
	t.Parallel()
	g := &global{tensor.U16, []int{5, 301, 403}, noise(1, 2*5*301*403)}
	w := world{sharding.Mesh{{Name: "x", Size: 3}}, 1, map[*global]sharding.Layout{g: sharding.Shard(1, "x")}}
	r, err := checkpoint.Open(ctx, saveAlone(t, w.state(g, 0, false), checkpoint.Options{Mesh: w.mesh}))
	ok(t, err)
	defer r.Close()
	rapid.Check(t, func(t *rapid.T) {
		box := sharding.Whole(g.shape)
		for d, size := range g.shape {
			box.Offset[d] = rapid.IntRange(0, size-1).Draw(t, "offset")
			box.Shape[d] = size - box.Offset[d] - rapid.IntRange(0, size-box.Offset[d]-1).Draw(t, "margin")
		}
		source, size, err := r.Source(ctx, checkpoint.Slice{Name: "root", Box: box})
		ok(t, err)
		start := rapid.IntRange(0, size).Draw(t, "start")
		got := make([]byte, size-start-rapid.IntRange(0, size-start).Draw(t, "rest"))
		ok(t, source(ctx, got, start), same(got, cutOut(g.data, 2, g.shape, box)[start:][:len(got)]))
	})
}
