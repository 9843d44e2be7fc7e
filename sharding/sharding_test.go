package sharding_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/waypost/waypost/sharding"
)

func Example() {
	mesh := sharding.Mesh{{Name: "data", Size: 2}, {Name: "fsdp", Size: 4}}
	rows := sharding.Spec{{"fsdp"}}
	for _, rank := range mesh.Group(5, "fsdp") {
		fmt.Println(rank, rows.Box(mesh, []int{5, 8}, rank))
	}
	// Output:
	// 4 [0:2, 0:8]
	// 5 [2:4, 0:8]
	// 6 [4:5, 0:8]
	// 7 [5:5, 0:8]
}

func TestAxesCutFromLeftToRight(t *testing.T) {
	mesh := sharding.Mesh{{Name: "a", Size: 2}, {Name: "b", Size: 2}}
	for rank, want := range []string{"[0:3]", "[3:5]", "[5:8]", "[8:10]"} {
		if got := (sharding.Spec{{"a", "b"}}).Box(mesh, []int{10}, rank).String(); got != want {
			t.Errorf("rank %d has %s, want %s", rank, got, want)
		}
	}
}

func TestParseMesh(t *testing.T) {
	if mesh, err := sharding.ParseMesh("data=2, fsdp=4"); err != nil || mesh.String() != "data=2,fsdp=4" || mesh.Size() != 8 {
		t.Errorf("got %v, %v", mesh, err)
	}
	for text, want := range map[string]string{
		"": "NAME=SIZE", "data": "NAME=SIZE", "data=0": "at least 1", "=2": "name", "a=1,a=2": "name", "a=4294967296,b=4294967296": "more than",
	} {
		if _, err := sharding.ParseMesh(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func drawBox(t *rapid.T, shape []int) sharding.Box {
	box := sharding.Whole(shape)
	for d, size := range shape {
		box.Offset[d] = rapid.IntRange(0, size).Draw(t, "offset")
		box.Shape[d] = size - box.Offset[d] - rapid.IntRange(0, size-box.Offset[d]).Draw(t, "margin")
	}
	return box
}

// elements lists the positions of a box's elements in the whole tensor.
func elements(shape []int, boxes ...sharding.Box) (all []int) {
	for _, box := range boxes {
		for i := range box.Elements() {
			at, stride := 0, 1
			for d := range slices.Backward(shape) {
				at, i, stride = at+(box.Offset[d]+i%box.Shape[d])*stride, i/box.Shape[d], stride*shape[d]
			}
			all = append(all, at)
		}
	}
	return all
}

var shapes = rapid.SliceOfN(rapid.IntRange(1, 9), 0, 3)

func TestRanksTileTheTensor(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shape := shapes.Draw(t, "shape")
		var mesh sharding.Mesh
		for i, size := range rapid.SliceOfN(rapid.IntRange(1, 4), 0, 4).Draw(t, "mesh") {
			mesh = append(mesh, sharding.Axis{Name: fmt.Sprint(i), Size: size})
		}
		layout := sharding.Layout{Kind: sharding.Sharded, Spec: make(sharding.Spec, len(shape))}
		for _, axis := range rapid.Permutation(mesh).Draw(t, "order") {
			if d := rapid.IntRange(0, len(shape)).Draw(t, "dim"); d < len(shape) {
				layout.Spec[d] = append(layout.Spec[d], axis.Name)
			}
		}
		want, replicas := drawBox(t, shape), layout.ReplicaAxes(mesh)
		var boxes []sharding.Box
		var holders []int
		for rank := range mesh.Size() {
			box, group := layout.Spec.Box(mesh, shape, rank), mesh.Group(rank, replicas...)
			if index, _ := mesh.Position(rank, replicas); group[index] != rank || !box.Equal(layout.Spec.Box(mesh, shape, group[0])) {
				t.Fatalf("rank %d is at %d among %v", rank, index, group)
			} else if index > 0 {
				continue
			}
			if boxes = append(boxes, box); box.Overlaps(want) {
				holders = append(holders, rank)
			}
		}
		if err := sharding.Tile(sharding.Whole(shape), boxes); err != nil {
			t.Fatal(err)
		}
		if got := slices.Sorted(slices.Values(layout.Spec.Holders(mesh, shape, want))); !slices.Equal(got, holders) {
			t.Fatalf("the holders of %v are %v, want %v", want, got, holders)
		}
	})
}

func TestBoxesAgainstTheirElements(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shape := shapes.Draw(t, "shape")
		a, b := drawBox(t, shape), drawBox(t, shape)
		want := slices.DeleteFunc(elements(shape, a), func(at int) bool { return !slices.Contains(elements(shape, b), at) })
		if shared, any := a.Intersect(b); any != (len(want) > 0) || any && !slices.Equal(elements(shape, shared), want) {
			t.Fatalf("%v and %v share %v", a, b, shared)
		}
		start := rapid.IntRange(0, a.Elements()).Draw(t, "start")
		end := rapid.IntRange(start, a.Elements()).Draw(t, "end")
		if !slices.Equal(elements(shape, a.Range(start, end)...), elements(shape, a)[start:end]) {
			t.Fatalf("elements %d to %d of %v are %v", start, end, a, a.Range(start, end))
		}
		whole := sharding.Whole(shape)
		cut := rapid.IntRange(0, whole.Elements()).Draw(t, "cut")
		boxes := slices.Concat(whole.Range(0, cut), whole.Range(cut, whole.Elements()), []sharding.Box{a})[rapid.IntRange(0, 1).Draw(t, "drop"):]
		tiles := slices.Equal(slices.Sorted(slices.Values(elements(shape, boxes...))), elements(shape, whole))
		if err := sharding.Tile(whole, boxes); tiles != (err == nil) {
			t.Fatalf("%v in %v: %v", boxes, shape, err)
		}
	})
}
