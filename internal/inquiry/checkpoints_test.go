package inquiry

import (
	"fmt"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestBoxesAreThoseThatWereStored(t *testing.T) {
	ctx, out := t.Context(), t.TempDir()
	mesh := sharding.Mesh{{Name: "data", Size: 2}, {Name: "fsdp", Size: 3}}
	layouts := map[string]sharding.Layout{
		"plain": {}, "replicated": {Kind: sharding.Replicated}, "rows": sharding.Shard(0, "fsdp"),
		"columns": sharding.Shard(1, "fsdp", "data"), "own": {Kind: sharding.PerRank},
	}
	ranks, shape := checkpoint.Ranks{}, []int{4, 5}
	for rank := range mesh.Size() {
		state := map[string]any{}
		for name, layout := range layouts {
			state[name] = tensor.Of(make([]float32, layout.Spec.Box(mesh, shape, rank).Elements()), shape...).With(layout)
		}
		ranks[rank] = state
	}
	manager := must(checkpoint.NewManager(ctx, out, checkpoint.Options{Mesh: mesh}))
	defer manager.Close()
	url := must(manager.Save(ctx, 1, ranks, checkpoint.SaveOptions{})).URL
	output := &Output{URL: out}
	defer output.Close()
	for name := range layouts {
		got, want := must(output.placement(ctx, Request{Checkpoint: url, Tensor: name})), must(find(must(describe(ctx, url, name)), name))
		if len(got.Placement) == 0 || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
