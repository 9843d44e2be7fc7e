package convert_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/storage/gcstest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.checks", "20") // each round syncs some thirty files; the command line overrides this
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func random(dtype tensor.DType, shape ...int) *tensor.Tensor {
	data := make([]byte, dtype.Bytes(sharding.Elements(shape)))
	_, _ = rand.NewChaCha8([32]byte{byte(dtype), byte(len(data))}).Read(data)
	return &tensor.Tensor{DType: dtype, Shape: shape, Shards: []tensor.Shard{{Data: data}}}
}

func open(t testing.TB, ref string) *convert.Source {
	t.Helper()
	source, err := convert.Open(t.Context(), ref)
	must(t, err)
	t.Cleanup(source.Close)
	return source
}

func saved(t testing.TB, state any, mesh sharding.Mesh) *convert.Source {
	t.Helper()
	out := t.TempDir()
	manager, err := checkpoint.NewManager(t.Context(), out, checkpoint.Options{Mesh: mesh})
	must(t, err)
	_, err = manager.Save(t.Context(), 3, state, checkpoint.SaveOptions{Metadata: map[string]string{convert.ConfigKey: "{}"}})
	must(t, errors.Join(err, manager.Close()))
	return open(t, out)
}

func export(t testing.TB, source *convert.Source, options convert.ExportOptions) string {
	t.Helper()
	done, err := convert.Export(t.Context(), source, t.TempDir(), options)
	must(t, err)
	return done.URL
}

func copyTo(t testing.TB, source *convert.Source, options convert.CopyOptions) *convert.Source {
	t.Helper()
	info, err := convert.Copy(t.Context(), source, t.TempDir(), options)
	must(t, err)
	return open(t, info.URL)
}

// wantTensors checks that source holds exactly these names, with these values.
func wantTensors(t testing.TB, source *convert.Source, want map[string]*tensor.Tensor) {
	t.Helper()
	state := source.Tree()
	if len(state.Names) != len(want) {
		t.Fatalf("got %q, want %d tensors", state.Names, len(want))
	}
	for i, name := range state.Names {
		w, got := want[name], state.Tensors[i]
		if w == nil || got.DType != w.DType || !slices.Equal(got.Shape, w.Shape) {
			t.Fatalf("%q is %v %v, want %v", name, got.DType, got.Shape, w)
		}
		data := make([]byte, len(w.Shards[0].Data))
		if must(t, source.Read(t.Context(), checkpoint.Slice{Name: name}, data)); !bytes.Equal(data, w.Shards[0].Data) {
			t.Fatalf("%q has other values", name)
		}
	}
}

// trial sends failures and clean-ups to one round of a property test.
type trial struct {
	testing.TB
	round *rapid.T
}

func (t trial) Fatal(args ...any)                 { t.round.Fatal(args...) }
func (t trial) Fatalf(format string, args ...any) { t.round.Fatalf(format, args...) }
func (t trial) Cleanup(f func())                  { t.round.Cleanup(f) }

func TestEveryConversionKeepsNamesAndBits(t *testing.T) {
	meshes := rapid.Custom(func(r *rapid.T) sharding.Mesh {
		return sharding.Mesh{{Name: "data", Size: rapid.IntRange(1, 2).Draw(r, "data")}, {Name: "fsdp", Size: rapid.IntRange(1, 3).Draw(r, "fsdp")}}
	})
	rapid.Check(t, func(r *rapid.T) {
		t := trial{t, r}
		model := map[string]*tensor.Tensor{}
		for i := range rapid.IntRange(1, 4).Draw(r, "tensors") {
			dtype := tensor.DType(rapid.IntRange(int(tensor.Bool), int(tensor.F4)).Draw(r, "dtype"))
			shape := rapid.SliceOfN(rapid.IntRange(0, 6), 0, 3).Draw(r, "shape")
			if !dtype.Packs(sharding.Elements(shape)) {
				shape = append(shape, 4)
			}
			model[fmt.Sprint(rapid.SampledFrom([]string{"model.", "h.", "é \"/%"}).Draw(r, "name"), i)] = random(dtype, shape...)
		}
		source := saved(t, map[string]any{"model": model, "optimizer": map[string]any{"m": random(tensor.F32, 2)}}, nil)
		source = copyTo(t, source, convert.CopyOptions{Mesh: meshes.Draw(r, "mesh"), Compress: rapid.Bool().Draw(r, "compress")})
		source = open(t, export(t, source, convert.ExportOptions{FileSize: rapid.Int64Range(0, 100).Draw(r, "file size")}))
		wantTensors(t, source, model)
		source = copyTo(t, source, convert.CopyOptions{Mesh: meshes.Draw(r, "second mesh")})
		wantTensors(t, source, model)
		wantTensors(t, open(t, export(t, source, convert.ExportOptions{})), model)
		if info := source.Info(); info.Reason != checkpoint.ReasonImport || source.Metadata()[convert.ConfigKey] != "{}" {
			t.Fatalf("got %+v with %v", info, source.Metadata())
		}
	})
}

func TestLargeTensorsCrossWindowsAndBlocks(t *testing.T) {
	model := map[string]*tensor.Tensor{"a": random(tensor.BF16, 4099, 4201), "b": random(tensor.F6E2M3, 1501, 4000), "c": random(tensor.F64, 3)}
	source := copyTo(t, saved(t, model, nil), convert.CopyOptions{Mesh: sharding.Mesh{{Name: "fsdp", Size: 3}}, Compress: true})
	var left atomic.Int64
	left.Store(4099*4201*2 + 1501*3000 + 24)
	wantTensors(t, open(t, export(t, source, convert.ExportOptions{Progress: func(more, _ int64) { left.Add(-more) }})), model)
	if left.Load() != 0 {
		t.Errorf("progress is off by %d bytes", left.Load())
	}
}

func TestMemoryDoesNotGrowWithATensor(t *testing.T) {
	const size = 512 << 20
	zeros := func(_ context.Context, dst []byte, _ int) error { clear(dst); return nil }
	source := saved(t, map[string]any{"big": &tensor.Tensor{DType: tensor.U8, Shape: []int{size}, Shards: []tensor.Shard{{Source: zeros}}}}, nil)
	var peak atomic.Uint64
	watch := func(_, _ int64) {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		peak.Store(max(peak.Load(), stats.HeapAlloc))
	}
	runtime.GC()
	copyTo(t, open(t, export(t, source, convert.ExportOptions{Progress: watch})), convert.CopyOptions{Compress: true, Progress: watch})
	if peak.Load() > size/2 {
		t.Errorf("the heap reached %d bytes", peak.Load())
	}
}

func TestTiesAndPerRankValues(t *testing.T) {
	mesh, tied := sharding.Mesh{{Name: "data", Size: 2}}, random(tensor.F32, 4)
	own := []*tensor.Tensor{random(tensor.I64, 2), random(tensor.I64, 3)}
	ranks := checkpoint.Ranks{}
	for rank := range own {
		ranks[rank] = map[string]any{
			"model": map[string]any{"embed": tied, "head": tied},
			"rng":   own[rank].With(sharding.Layout{Kind: sharding.PerRank}), "epoch": tree.PerRank{Value: rank},
		}
	}
	source := copyTo(t, saved(t, ranks, mesh), convert.CopyOptions{})
	state, err := source.Load(t.Context(), nil, checkpoint.LoadOptions{Mesh: mesh, Rank: 1})
	must(t, err)
	if got := state.(map[string]any); !reflect.DeepEqual(got["epoch"], tree.PerRank{Value: 1}) || len(source.Tree().Tensors) != 3 {
		t.Errorf("got %v", got)
	}
	dir := export(t, source, convert.ExportOptions{Optimizer: true})
	wantTensors(t, open(t, dir), map[string]*tensor.Tensor{"embed": tied, "head": tied})
	wantTensors(t, open(t, filepath.Join(dir, "optimizer.safetensors")), map[string]*tensor.Tensor{"rng@0": own[0], "rng@1": own[1]})

	_, err = convert.Copy(t.Context(), source, t.TempDir(), convert.CopyOptions{Mesh: sharding.Mesh{{Name: "data", Size: 3}}})
	if !errors.Is(err, checkpoint.ErrMismatch) || !strings.Contains(err.Error(), "epoch") {
		t.Errorf("per-rank values on another number of ranks: got %v", err)
	}
}

func TestRanksOwnBuffersAreLeftOutWhereTheyDoNotFit(t *testing.T) {
	mesh, mean, ranks := sharding.Mesh{{Name: "data", Size: 2}}, random(tensor.F32, 4), checkpoint.Ranks{}
	for rank := range 2 {
		own := random(tensor.F32, 4).With(sharding.Layout{Kind: sharding.PerRank})
		ranks[rank] = map[string]any{"model": tree.Dict{{Key: "mean", Value: mean}, {Key: "mean" + tree.ByRank, Value: own}}}
	}
	source := saved(t, ranks, mesh)
	wantTensors(t, open(t, export(t, source, convert.ExportOptions{})), map[string]*tensor.Tensor{"mean": mean})
	for size, want := range map[int][]string{2: {"model.mean", "model.mean:by_rank"}, 3: {"model.mean"}} {
		var names []string
		for _, leaf := range convert.Leaves(copyTo(t, source, convert.CopyOptions{Mesh: sharding.Mesh{{Name: "fsdp", Size: size}}}).Tree()) {
			names = append(names, leaf.Name)
		}
		if !slices.Equal(names, want) {
			t.Errorf("a copy on %d ranks has %q, want %q", size, names, want)
		}
	}
}

func TestAFailedExportLeavesNothing(t *testing.T) {
	source := saved(t, map[string]any{"a": random(tensor.F32, 8), "b": random(tensor.F32, 8)}, nil)
	server := gcstest.Start(t)
	for n := 1; ; n++ {
		url := server.URL(fmt.Sprint(n))
		server.Inject(gcstest.FailAt(n, gcstest.Forbidden))
		if _, err := convert.Export(t.Context(), source, url, convert.ExportOptions{FileSize: 32}); server.Count() < n {
			must(t, err)
			return
		} else if !errors.Is(err, storage.ErrPermission) {
			t.Fatalf("request %d: got %v", n, err)
		}
		store, err := storage.Open(t.Context(), url)
		must(t, err)
		if left, err := store.Walk(t.Context(), ""); len(left) > 0 || errors.Join(err, store.Close()) != nil {
			t.Fatalf("request %d: %v is left (%v)", n, left, err)
		}
	}
}

// What a crash would leave is whatever the folder holds while the export runs.
func TestAnExportUnderWayDoesNotOpen(t *testing.T) {
	source := saved(t, map[string]any{"a": random(tensor.F32, 2<<20), "b": random(tensor.F32, 8)}, nil)
	for _, fileSize := range []int64{0, 32} {
		dir, looks := t.TempDir(), 0
		_, err := convert.Export(t.Context(), source, dir, convert.ExportOptions{FileSize: fileSize, Progress: func(_, _ int64) {
			looks++
			_, configErr := os.Stat(filepath.Join(dir, "config.json"))
			if _, err := convert.Open(t.Context(), dir); err == nil || configErr == nil {
				t.Error("an unfinished export looks whole")
			}
		}})
		if must(t, err); looks == 0 {
			t.Error("no progress was reported")
		}
	}
}
