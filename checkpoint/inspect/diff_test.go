package inspect_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/checkpoint/inspect"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage/gcstest"
)

type state = map[string]any

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, ref string) *convert.Source {
	t.Helper()
	source, err := convert.Open(t.Context(), ref)
	must(t, err)
	t.Cleanup(source.Close)
	return source
}

// saved commits one state for each rank.
func saved(t *testing.T, states ...state) *convert.Source {
	t.Helper()
	ranks := checkpoint.Ranks{}
	for rank, state := range states {
		ranks[rank] = state
	}
	manager, err := checkpoint.NewManager(t.Context(), t.TempDir(), checkpoint.Options{Mesh: sharding.Mesh{{Name: "data", Size: len(states)}}})
	must(t, err)
	done, err := manager.Save(t.Context(), 1, ranks, checkpoint.SaveOptions{})
	must(t, errors.Join(err, manager.Close()))
	return open(t, done.URL)
}

func wantDiff(t *testing.T, a, b *convert.Source, want ...string) {
	t.Helper()
	report, err := inspect.Diff(t.Context(), a, b, inspect.DiffOptions{})
	must(t, err)
	_, err = json.Marshal(report)
	must(t, err)
	var got []string
	for _, d := range report.Differences {
		line := fmt.Sprintf("%s %s: %s | %s", d.Name, d.Kind, d.A, d.B)
		if d.Distance != nil {
			line = fmt.Sprintf("%s %v", d.Name, *d.Distance)
		}
		got = append(got, line)
	}
	if !slices.Equal(got, want) || report.Equal != (len(want) == 0) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func floats(values ...float32) *tensor.Tensor { return tensor.Of(values, len(values)) }

func TestDiffNamesEveryKindOfDifference(t *testing.T) {
	nan, inf, minusZero := float32(math.NaN()), float32(math.Inf(1)), float32(math.Copysign(0, -1))
	packed := func(dtype tensor.DType, data ...byte) *tensor.Tensor {
		return &tensor.Tensor{DType: dtype, Shape: []int{len(data) * 8 / dtype.Bits()}, Shards: []tensor.Shard{{Data: data}}}
	}
	tied := floats(1)
	a := saved(t, state{
		"same": floats(nan, inf), "tie": tied, "tied": tied, "empty": floats(), "list": []any{1, "x"},
		"zero": floats(0, nan), "nan": floats(1, 2), "inf": floats(inf), "near": floats(1, 4, 8),
		"big": tensor.Of([]int64{1 << 60}), "f6": packed(tensor.F6E2M3, 0, 0, 0),
		"shape": floats(1), "dtype": floats(1), "kind": floats(1), "lr": 1, "gone": state{},
	})
	b := saved(t, state{
		"same": floats(nan, inf), "tie": floats(1), "tied": floats(1), "empty": floats(), "list": []any{1, "x", nil},
		"zero": floats(minusZero, nan), "nan": floats(1, nan), "inf": floats(1), "near": floats(1, 2, 5),
		"big": tensor.Of([]int64{1<<60 + 1}), "f6": packed(tensor.F6E2M3, 0x80, 0x01, 0x80),
		"shape": floats(1, 1), "dtype": tensor.Of([]float64{1}, 1), "kind": 1.0, "lr": 1.0,
	})
	wantDiff(t, a, a)
	wantDiff(t, a, b,
		"big {1 1 [] 0 0}",
		"dtype type: F32 [1] | F64 [1]",
		"f6 {2 4 [1] NaN NaN}",
		`gone only_in_a: {"map":{}} | `,
		"inf {1 1 [0] +Inf +Inf}",
		"kind type: F32 [1] | 1.0",
		"list.2 only_in_b:  | null",
		"lr value: 1 | 1.0",
		"nan {1 2 [1] NaN NaN}",
		"near {2 3 [1] 3 0.5}",
		"shape type: F32 [1] | F32 [2]",
		"zero {1 2 [0] 0 0}")
}

func TestDiffSeesTheTypesBehindEqualNames(t *testing.T) {
	a := saved(t, state{
		"betas": []any{1, 2}, "slots": tree.Dict{{Key: 0, Value: state{"m": 1, "v": 2}}}, "groups": []any{1},
		"model": state{"w": floats(1)}, "same": tree.Dict{{Key: "b", Value: 1}, {Key: "a", Value: 2}},
	})
	b := saved(t, state{
		"betas": tree.Tuple{1, 2}, "slots": state{"0": state{"m": 1, "v": 2}}, "groups": state{"0": 1},
		"model.w": floats(1), "same": state{"a": 2, "b": 1},
	})
	wantDiff(t, a, b, "betas type: a list | a tuple", "groups type: a list | a mapping", `slots.0 type: key 0 | key "0"`)
}

func TestDiffFindsSingleElementsAcrossMeshes(t *testing.T) {
	values := make([]float32, 2000*1000)
	before := saved(t, state{"w": tensor.Of(values, 2000, 1000)})
	values[1234*1000+567], values[len(values)-1] = 1, -2
	after := saved(t, state{"w": tensor.Of(values, 2000, 1000)})
	info, err := convert.Copy(t.Context(), after, t.TempDir(), convert.CopyOptions{Mesh: sharding.Mesh{{Name: "fsdp", Size: 3}}, Compress: true})
	must(t, err)
	wantDiff(t, after, open(t, info.URL))
	wantDiff(t, before, open(t, info.URL), "w {2 2000000 [1234 567] 2 1}")
}

func onRank(seed int, values ...float32) state {
	return state{"seed": tree.PerRank{Value: seed}, "rng": floats(values...).With(sharding.Layout{Kind: sharding.PerRank})}
}

func TestDiffComparesRankByRank(t *testing.T) {
	a := saved(t, onRank(1, 1), onRank(2, 2), onRank(3, 3))
	wantDiff(t, a, a)
	wantDiff(t, a, saved(t, onRank(1, 1), onRank(20, 4), onRank(3, 3, 3)),
		"rng@1 {1 1 [0] 2 0.5}", "rng@2 type: F32 [1] | F32 [2]", "seed@1 value: 2 | 20")
	wantDiff(t, a, saved(t, onRank(1, 1), onRank(2, 2)),
		"rng type: F32 on each of 3 ranks | F32 on each of 2 ranks",
		"seed type: a value on each of 3 ranks | a value on each of 2 ranks")
}

func TestDescribe(t *testing.T) {
	var states []state
	for rank := range 2 {
		s, tied := onRank(rank, 1), floats(1, 2)
		box := sharding.Box{Offset: []int{1 - rank}, Shape: []int{1}}
		s["a"], s["b"], s["empty"] = tied, tied, []any{}
		s["t"], s["u"] = tree.Tuple{}, tree.Dict{}
		s["custom"] = &tensor.Tensor{DType: tensor.U8, Shape: []int{2}, Layout: sharding.Layout{Kind: sharding.Custom}, Shards: []tensor.Shard{{Box: box, Data: []byte{1}}}}
		states = append(states, s)
	}
	d, err := inspect.Describe(t.Context(), saved(t, states...), "?*")
	must(t, err)
	var got []string
	for _, described := range d.Tensors {
		got = append(got, fmt.Sprint(described.Name, "/", described.TiedTo, described.Placement))
	}
	values, err := json.Marshal(d.Values)
	must(t, err)
	want := []string{
		"a/[{[0:2] [0 1]}]", "b/a[{[0:2] [0 1]}]", "custom/[{[0:1] [1]} {[1:2] [0]}]", "rng/[{[0:1] [0]} {[0:1] [1]}]",
		`[{"name":"empty","value":[]},{"name":"seed","value":{"per_rank":null}},{"name":"t","value":{"tuple":[]}},{"name":"u","value":{"map":{}}}]`,
	}
	if got = append(got, string(values)); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestDistanceOfNoisyValues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	a, b := make([]float32, 50_000), make([]float32, 50_000)
	want := inspect.Distance{Total: len(a)}
	for i := range a {
		a[i] = float32(random.NormFloat64())
		if b[i] = a[i]; i < 7 || random.IntN(10) == 0 {
			continue
		}
		b[i] *= 1 + random.Float32()
		if gap := math.Abs(float64(a[i]) - float64(b[i])); gap > 0 {
			if want.Differing++; want.First == nil {
				want.First = []int{i}
			}
			want.MaxAbs = max(want.MaxAbs, checkpoint.Metric(gap))
			want.MaxRel = max(want.MaxRel, checkpoint.Metric(gap/math.Abs(float64(b[i]))))
		}
	}
	wantDiff(t, saved(t, state{"w": floats(a...)}), saved(t, state{"w": floats(b...)}), fmt.Sprint("w ", want))
}

func TestSmallTensorsShareRequestsToABucket(t *testing.T) {
	server, many := gcstest.Start(t), state{}
	for i := range 1000 {
		many[fmt.Sprint("w", i)] = floats(slices.Repeat([]float32{float32(i)}, 64)...)
	}
	original := saved(t, many)
	_, err := convert.Copy(t.Context(), original, server.URL("run"), convert.CopyOptions{Mesh: sharding.Mesh{{Name: "fsdp", Size: 2}}})
	must(t, err)
	remote, copied, exported := open(t, server.URL("run")), t.TempDir(), t.TempDir()
	server.Inject(nil)
	wantDiff(t, original, remote)
	_, copyErr := convert.Copy(t.Context(), remote, copied, convert.CopyOptions{})
	_, exportErr := convert.Export(t.Context(), remote, exported, convert.ExportOptions{})
	if must(t, errors.Join(copyErr, exportErr)); server.Count() > 50 {
		t.Errorf("a diff, a copy and an export made %d requests", server.Count())
	}
	wantDiff(t, open(t, copied), original)
	wantDiff(t, open(t, exported), original)
}

func TestMoreSmallTensorsThanStayInMemory(t *testing.T) {
	many := state{}
	for i := range 48 { // a file has its widest dtypes first, so the copy comes back to each batch
		data := slices.Repeat([]byte{byte(i)}, 1<<20)
		dtype := []tensor.DType{tensor.U8, tensor.I32}[i%2]
		many[fmt.Sprintf("w%02d", i)] = &tensor.Tensor{DType: dtype, Shape: []int{len(data) / dtype.Bytes(1)}, Shards: []tensor.Shard{{Data: data}}}
	}
	original, copied := saved(t, many), t.TempDir()
	_, err := convert.Copy(t.Context(), original, copied, convert.CopyOptions{})
	must(t, err)
	r := open(t, copied)
	for name, want := range many {
		got := make([]byte, 1<<20)
		if must(t, r.Read(t.Context(), checkpoint.Slice{Name: name}, got)); !bytes.Equal(got, want.(*tensor.Tensor).Shards[0].Data) {
			t.Errorf("%s differs", name)
		}
	}
}
