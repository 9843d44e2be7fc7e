package checkpoint_test

import (
	"context"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
)

// everything has each dtype, shape and kind of value. testdata/v1 holds it, so it must not change.
func everything() map[string]any {
	tied := tensor.Of([]float32{1, 2}, 2)
	state := map[string]any{
		"tied": []any{tied, tied}, "equal": tensor.Of([]float32{1, 2}, 2),
		"0-d": tensor.Of([]float64{math.Pi}), "empty": tensor.Of([]int64{}, 3, 0),
		"keys":  tree.Dict{{Key: 0, Value: tensor.Of([]int8{1})}, {Key: "0", Value: tensor.Of([]int8{2})}},
		"plain": tree.Tuple{nil, map[string]any{}, tree.Dict{}, []any{}, tree.Tuple{}, 1, 1.0, "1", []byte("1"), math.Inf(1)},
	}
	for dtype := tensor.Bool; dtype.Valid(); dtype++ {
		data := make([]byte, dtype.Bytes(8))
		for i := range data {
			data[i] = byte(i*37) + byte(dtype)
		}
		state[dtype.String()] = &tensor.Tensor{DType: dtype, Shape: []int{2, 4}, Shards: []tensor.Shard{{Data: data}}}
	}
	return state
}

func TestEveryDTypeAndValue(t *testing.T) {
	for _, compress := range []bool{false, true} {
		got, err := load(saveAlone(t, everything(), checkpoint.Options{Compress: compress}), nil, checkpoint.LoadOptions{})
		ok(t, err, same(got, everything()))
	}
}

func TestPackedDTypesReshardOnWholeBytes(t *testing.T) {
	packed := func(layout sharding.Layout, data ...byte) *tensor.Tensor {
		return &tensor.Tensor{DType: tensor.F4, Shape: []int{2, 4}, Layout: layout, Shards: []tensor.Shard{{Data: data}}}
	}
	out := saveAlone(t, packed(sharding.Layout{}, 1, 2, 3, 4), checkpoint.Options{})
	columns := sharding.Shard(1, "data")
	got, err := load(out, packed(columns, 0, 0), checkpoint.LoadOptions{Mesh: line(2), Rank: 1})
	ok(t, err, same(got, packed(columns, 2, 4)))
	fails(t, nil, "inside a byte", errorOf(load(out, packed(columns, 0), checkpoint.LoadOptions{Mesh: line(4), Rank: 1})))
}

func TestTensorOver2GiBInLittleMemory(t *testing.T) {
	const size, page = 2<<30 + 8192, 4096
	stamp := func(_ context.Context, dst []byte, offset int) error {
		clear(dst)
		for at := 0; at < len(dst); at += page {
			binary.LittleEndian.PutUint64(dst[at:], uint64(offset+at))
		}
		return nil
	}
	out := t.TempDir()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	m, err := checkpoint.NewManager(ctx, out, checkpoint.Options{})
	ok(t, err)
	huge := &tensor.Tensor{DType: tensor.U8, Shape: []int{size}, Shards: []tensor.Shard{{Source: stamp}}}
	ok(t, errorOf(m.Save(ctx, 1, map[string]any{"huge": huge, "later": tensor.Of([]uint8{7})}, checkpoint.SaveOptions{})), m.Close())
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 64<<20 {
		t.Errorf("the save allocated %d bytes", allocated)
	}
	r, err := checkpoint.Open(ctx, out)
	ok(t, err)
	defer r.Close()
	got, want := make([]byte, 4*page), make([]byte, 4*page)
	tail := sharding.Box{Offset: []int{size - len(got)}, Shape: []int{len(got)}}
	ok(t, r.Read(ctx, checkpoint.Slice{Name: "huge", Box: tail}, got), stamp(ctx, want, tail.Offset[0]), same(got, want))
	ok(t, r.Read(ctx, checkpoint.Slice{Name: "later"}, got[:1]), same(got[:1], []byte{7}))
}

func TestPlainGoValues(t *testing.T) {
	type phase string
	type values struct {
		step    int32
		seed    uint64
		rate    float32
		phase   phase
		losses  []float64
		counts  map[int][]string
		shuffle [2]uint8
	}
	state := func(v *values) map[string]any {
		return map[string]any{
			"step": &v.step, "rate": &v.rate, "losses": &v.losses, "seed": tree.PerRank{Value: &v.seed},
			"rest": tree.Tuple{&v.phase, &v.counts, &v.shuffle},
		}
	}
	saved := values{7, math.MaxUint64, 0.1, "warm", []float64{3, 2, 1}, map[int][]string{4: {"a"}}, [2]uint8{1, 2}}
	out := saveAlone(t, state(&saved), checkpoint.Options{})
	restored := values{losses: []float64{9}}
	if ok(t, errorOf(load(out, state(&restored), checkpoint.LoadOptions{}))); !reflect.DeepEqual(restored, saved) {
		t.Errorf("got %+v", restored)
	}
	subset := checkpoint.LoadOptions{Match: checkpoint.Match{Subset: true}}
	grown := map[string]any{"losses": []any{9.0}}
	ok(t, errorOf(load(out, grown, subset)), same(grown["losses"], []any{3.0, 2.0, 1.0}))
	fails(t, checkpoint.ErrMismatch, `"rate": the saved float64 does not fit a int`, errorOf(load(out, map[string]any{"rate": new(0)}, subset)))
}

func TestBadStatesAreRefusedByName(t *testing.T) {
	m := startJob(t, newDisk(t), 1, checkpoint.Options{}).managers[0]
	loop := map[string]any{}
	loop["again"] = loop
	for want, value := range map[string]any{
		"a struct {} cannot be stored":  struct{}{},
		"contains itself":               loop,
		"needs 24 bytes, not 20":        tensor.Of(make([]float32, 5), 2, 3),
		`names axis "fsdp", which mesh`: tensor.Of([]bool{true}, 1).With(sharding.Shard(0, "fsdp")),
		"negative":                      tensor.Of([]bool{}, -1),
		"no valid dtype":                &tensor.Tensor{},
		"must be plain":                 tree.PerRank{Value: []any{tensor.Of([]bool{true})}},
		"appears twice":                 tree.Dict{{Key: 1}, {Key: int8(1)}},
	} {
		err := errorOf(m.Save(ctx, 1, map[string]any{"a": map[string]any{"b": value}}, checkpoint.SaveOptions{}))
		fails(t, nil, want, err)
		fails(t, nil, `"a.b`, err)
	}
	hasSteps(t, m.URL())
}

func TestMatching(t *testing.T) {
	f32 := func(values ...float32) *tensor.Tensor { return tensor.Of(values, len(values)) }
	type object = map[string]any
	out := saveAlone(t, object{"model": object{"w": f32(1, 2), "b": f32(3)}, "step": 4}, checkpoint.Options{})
	tied := f32(0)
	dropStep := func(name string) string {
		return strings.NewReplacer("model.", "net.", "step", "").Replace(name)
	}
	for name, test := range map[string]struct {
		template, want object
		match          checkpoint.Match
		refusal        string
	}{
		"flat names":   {template: object{"model.w": f32(0, 0), "model.b": f32(0), "step": 0}, want: object{"model.w": f32(1, 2), "model.b": f32(3), "step": 4}},
		"nil":          {template: object{"model": nil, "step": nil}, want: object{"model": object{"w": f32(1, 2), "b": f32(3)}, "step": 4}},
		"extra":        {template: object{"model.w": f32(0, 0)}, refusal: `it has "model.b", "step"`},
		"subset":       {template: object{"model.w": f32(0, 0)}, match: checkpoint.Match{Subset: true}, want: object{"model.w": f32(1, 2)}},
		"no memory":    {template: object{"model.w": &tensor.Tensor{}}, match: checkpoint.Match{Subset: true}, want: object{"model.w": f32(1, 2)}},
		"emptied":      {template: object{"model": object{}, "step": 0}, refusal: `it has "model.b", "model.w"`},
		"grow":         {template: object{"model": object{}}, match: checkpoint.Match{Grow: true}, want: object{"model": object{"w": f32(1, 2), "b": f32(3)}}},
		"missing":      {template: object{"head": f32(9)}, match: checkpoint.Match{Subset: true}, refusal: `it lacks "head"`},
		"partial":      {template: object{"head": f32(9), "step": 0}, match: checkpoint.Match{Subset: true, Partial: true}, want: object{"head": f32(9), "step": 4}},
		"rename":       {template: object{"net": object{"w": f32(0, 0), "b": f32(0)}}, match: checkpoint.Match{Rename: dropStep}, want: object{"net": object{"w": f32(1, 2), "b": f32(3)}}},
		"collide":      {template: object{"x": nil}, match: checkpoint.Match{Rename: func(string) string { return "x" }}, refusal: "both go to"},
		"shape":        {template: object{"model.w": f32(0)}, refusal: `"model.w" has shape [1] in the state and [2]`},
		"dtype":        {template: object{"model.b": tensor.Of([]float64{0}, 1)}, refusal: "ask for a cast"},
		"cast":         {template: object{"model.b": tensor.Of([]float64{0}, 1)}, match: checkpoint.Match{Subset: true, Cast: true}, want: object{"model.b": tensor.Of([]float64{3}, 1)}},
		"lossy cast":   {template: object{"model.b": tensor.Of([]int32{0}, 1)}, match: checkpoint.Match{Cast: true}, refusal: "cannot be cast"},
		"kind":         {template: object{"step": f32(0)}, refusal: "is a tensor in the state and not"},
		"plain subset": {template: object{"model.b": 0.5}, match: checkpoint.Match{Subset: true}, refusal: "is a tensor in the checkpoint and not"},
		"tie":          {template: object{"model.b": tied, "model.w": tied}, refusal: "tied in the state and not"},
		"tie unsaved": {template: object{"model.b": tied, "head": tied}, match: checkpoint.Match{Subset: true},
			want: func(b *tensor.Tensor) object { return object{"model.b": b, "head": b} }(f32(3))},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := load(out, test.template, checkpoint.LoadOptions{Match: test.match}); test.refusal != "" {
				fails(t, checkpoint.ErrMismatch, test.refusal, err)
			} else {
				ok(t, err, same(test.template, test.want))
			}
		})
	}
}

func TestCastWhileResharding(t *testing.T) {
	shape := []int{700, 301}
	out := saveAlone(t, allRanks(2, func(rank int) any { return counting(0, shape, sharding.Shard(0, "data"), line(2), rank) }),
		checkpoint.Options{Mesh: line(2)})
	columns := sharding.Shard(1, "data")
	got, err := load(out, &tensor.Tensor{DType: tensor.F64, Layout: columns}, checkpoint.LoadOptions{Match: checkpoint.Match{Cast: true}, Mesh: line(3), Rank: 1})
	ok(t, err)
	var want []float64
	for _, value := range tensor.View[float32](counting(0, shape, columns, line(3), 1).Shards[0].Data) {
		want = append(want, float64(value))
	}
	ok(t, same(got, tensor.Of(want, shape...).With(columns)))
}

func TestReferences(t *testing.T) {
	disk := newDisk(t)
	j := startJob(t, disk, 1, checkpoint.Options{})
	for _, step := range []int64{5, 9, 5, 7} {
		ok(t, j.save(step)...)
	}
	j.close()
	out, infos, elsewhere := disk.Dir(), listed(t, disk.Dir()), t.TempDir()
	odd, lone := filepath.Join(elsewhere, "run @9"), filepath.Join(elsewhere, "best")
	ok(t, os.CopyFS(odd, os.DirFS(out)), os.CopyFS(lone, os.DirFS(infos[1].URL)), os.RemoveAll(filepath.Join(odd, ".waypost")))
	for ref, want := range map[string]string{
		out: infos[3].URL, out + "/": infos[3].URL, out + "@5": infos[2].URL, infos[0].URL: infos[0].URL,
		infos[0].URL + "/manifest.json": infos[0].URL, lone: lone,
		odd: filepath.Join(odd, filepath.Base(infos[3].URL)), odd + "@9": filepath.Join(odd, filepath.Base(infos[1].URL)),
	} {
		r, err := checkpoint.Open(ctx, ref)
		if ok(t, err); r.Info().URL != want {
			t.Errorf("%s is %s, want %s", ref, r.Info().URL, want)
		}
		ok(t, r.Verify(ctx, nil))
		r.Close()
	}
	for _, ref := range []string{elsewhere, out + "@6", out + "@x", out + "/nothing", out + "/step-00000001-e0001-s000009"} {
		fails(t, checkpoint.ErrNotFound, "", verify(ref))
	}
	m, err := checkpoint.NewManager(ctx, odd, checkpoint.Options{StartOver: true})
	ok(t, err)
	ok(t, errorOf(m.Save(ctx, 1, nil, checkpoint.SaveOptions{})), m.Close())
	hasSteps(t, odd, 5, 9, 5, 7, 1)
}
