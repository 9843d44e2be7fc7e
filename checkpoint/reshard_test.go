package checkpoint_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage/storagetest"
)

func allRanks(size int, state func(rank int) any) checkpoint.Ranks {
	ranks := checkpoint.Ranks{}
	for rank := range size {
		ranks[rank] = state(rank)
	}
	return ranks
}

func TestSixElementsOverFourRanks(t *testing.T) {
	state := func(first float32, size int) checkpoint.Ranks {
		return allRanks(size, func(rank int) any { return counting(first, []int{6}, sharding.Shard(0, "data"), line(size), rank) })
	}
	out := saveAlone(t, state(1, 4), checkpoint.Options{Mesh: line(4)})
	for _, size := range []int{1, 3, 8} {
		template := state(-100, size)
		ok(t, errorOf(load(out, template, checkpoint.LoadOptions{Mesh: line(size)})), same(template, state(1, size)))
	}
}

// qkv gives each rank its heads of Q, of K and of V: three boxes of the weight and of the bias.
func qkv(size int, blank bool) checkpoint.Ranks {
	const width = 8
	return allRanks(size, func(rank int) any {
		state := map[string]any{}
		for name, shape := range map[string][]int{"weight": {width, 3 * width}, "bias": {3 * width}} {
			whole := counting(1, shape, sharding.Layout{}, nil, 0).Shards[0].Data
			fused := &tensor.Tensor{DType: tensor.F32, Shape: shape, Layout: sharding.Layout{Kind: sharding.Custom}}
			for section := range 3 {
				box := sharding.Whole(shape)
				box.Offset[len(shape)-1], box.Shape[len(shape)-1] = section*width+rank*width/size, width/size
				data := cutOut(whole, 4, shape, box)
				if blank {
					clear(data)
				}
				fused.Shards = append(fused.Shards, tensor.Shard{Box: box, Data: data})
			}
			state[name] = fused
		}
		return state
	})
}

func TestFusedQKV(t *testing.T) {
	out := saveAlone(t, qkv(2, false), checkpoint.Options{Mesh: line(2)})
	for _, size := range []int{1, 4} {
		state := qkv(size, true)
		ok(t, errorOf(load(out, state, checkpoint.LoadOptions{Mesh: line(size)})), same(state, qkv(size, false)))
		out = saveAlone(t, state, checkpoint.Options{Mesh: line(size)})
	}
	whole, err := load(out, nil, checkpoint.LoadOptions{})
	ok(t, err, same(whole.(map[string]any)["weight"], counting(1, []int{8, 24}, sharding.Layout{Kind: sharding.Replicated}, nil, 0)))
}

func TestCustomBoxesMustTile(t *testing.T) {
	m := startJob(t, newDisk(t), 1, checkpoint.Options{Mesh: line(2)}).managers[0]
	state := qkv(2, false)
	bias := state[1].(map[string]any)["bias"].(*tensor.Tensor)
	bias.Shards[2].Box.Offset[0]--
	fails(t, nil, `"bias": boxes [16:20] and [19:23] overlap`, errorOf(m.Save(ctx, 1, state, checkpoint.SaveOptions{})))
	bias.Shards = bias.Shards[:2]
	fails(t, nil, `"bias": the boxes hold 20 of the 24`, errorOf(m.Save(ctx, 1, state, checkpoint.SaveOptions{})))
	hasSteps(t, m.URL())
}

func TestRanksThatDisagreeAreNamed(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 4, checkpoint.Options{})
	for want, change := range map[string]func(state map[string]any){
		`"bias": its replicas`: func(state map[string]any) { state["bias"].(*tensor.Tensor).Shards[0].Data[5]++ },
		`"t77": its replicas`:  func(state map[string]any) { state["t77"] = tensor.Of([]int8{-1}) },
		`"t78": every rank`:    func(state map[string]any) { state["t78"] = tensor.Of([]int8{0}, 1) },
		`"t79": every rank`:    func(state map[string]any) { delete(state, "t79") },
		`"step": every rank`:   func(state map[string]any) { state["step"] = 1.0 },
		`"a": every rank`:      func(state map[string]any) { state["a"] = nil },
		`are tied`:             func(state map[string]any) { state["t1"] = state["t0"] },
	} {
		for _, odd := range [][]int{{0}, {3}, {1, 2}} {
			fails(t, checkpoint.ErrDiverged, want, j.saveWith(1, checkpoint.SaveOptions{}, func(host int, state map[string]any) {
				for i := range 300 {
					state[fmt.Sprint("t", i)] = tensor.Of([]int8{0})
				}
				if host == odd[0] || host == odd[len(odd)-1] {
					change(state)
				}
			})...)
		}
	}
	hasSteps(t, disk.Dir())
}

func TestReplicasSplitTheWriting(t *testing.T) {
	mesh := sharding.Mesh{{Name: "data", Size: 4}, {Name: "fsdp", Size: 2}}
	r, err := checkpoint.Open(ctx, saveAlone(t, allRanks(8, func(rank int) any {
		var list []any
		for range 8 {
			list = append(list, counting(0, []int{100, 100}, sharding.Shard(0, "fsdp"), mesh, rank))
		}
		return list
	}), checkpoint.Options{Mesh: mesh}))
	ok(t, err)
	defer r.Close()
	for rank, file := range r.Files() {
		if len(r.Files()) != 8 || file.Rank != rank || file.Bytes < 40_000 || file.Bytes > 41_000 {
			t.Fatalf("files: %+v", r.Files())
		}
	}
}

func TestOnlyNeededBlocksAreRead(t *testing.T) {
	const block = 256 << 10
	rows := sharding.Shard(0, "data")
	disk := newDisk(t)
	j := startJob(t, disk, 1, checkpoint.Options{Mesh: line(4)})
	state := allRanks(4, func(rank int) any { return tensor.Of(noise(byte(rank), 8*block), 8, 4*block).With(rows) })
	ok(t, errorOf(j.managers[0].Save(ctx, 1, state, checkpoint.SaveOptions{})))
	var reads atomic.Int64
	j.stores[0].Inject(func(op storagetest.Op) error {
		if isData(op) && !strings.Contains(op.Name, "rank-00002") {
			return fmt.Errorf("%s holds nothing that is needed", op.Name)
		} else if isData(op) && op.Kind == storagetest.Read {
			reads.Add(1)
		}
		return nil
	})
	r, err := j.managers[0].Latest(ctx)
	ok(t, err)
	defer r.Close()
	box := sharding.Box{Offset: []int{4, block + 10}, Shape: []int{2, 100}}
	got, stored := make([]byte, 200), noise(2, 8*block)
	ok(t, r.Read(ctx, checkpoint.Slice{Box: box}, got), same(got[100:], stored[5*block+10:][:100]))
	if reads.Load() != 3 {
		t.Errorf("%d reads, want the header and two blocks", reads.Load())
	}
}

func TestPerRankValues(t *testing.T) {
	state := func(size, offset int) checkpoint.Ranks {
		return allRanks(size, func(rank int) any {
			return map[string]any{
				"position": tree.PerRank{Value: tree.Tuple{rank + offset, "x"}},
				"rng":      tensor.Of(noise(byte(rank+offset), 3*rank), 3*rank).With(sharding.Layout{Kind: sharding.PerRank}),
				"rng@1":    tensor.Of([]int32{int32(offset)}),
			}
		})
	}
	out := saveAlone(t, state(3, 0), checkpoint.Options{Mesh: line(3)})
	template := state(3, 9)
	ok(t, errorOf(load(out, template, checkpoint.LoadOptions{Mesh: line(3)})), same(template, state(3, 0)))
	got, err := load(out, nil, checkpoint.LoadOptions{Mesh: line(3), Rank: 2})
	ok(t, err, same(got, state(3, 0)[2]))

	fails(t, checkpoint.ErrMismatch, `"rng" has a value for each of 3 ranks`, errorOf(load(out, state(2, 9), checkpoint.LoadOptions{Mesh: line(2)})))
	fails(t, checkpoint.ErrMismatch, `"position"`, errorOf(load(out, nil, checkpoint.LoadOptions{})))
	shared := map[string]any{"rng@1": tensor.Of([]int32{9})}
	fails(t, checkpoint.ErrMismatch, `"position", "rng"`, errorOf(load(out, shared, checkpoint.LoadOptions{})))
	ok(t, errorOf(load(out, shared, checkpoint.LoadOptions{Match: checkpoint.Match{Subset: true}})))
	ok(t, same(shared["rng@1"], tensor.Of([]int32{0})))
}
