package checkpoint_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/internal/outdir"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
)

// experts is a state of many small tensors, cut over ranks along dim.
func experts(count, side, ranks, dim int) checkpoint.Ranks {
	return allRanks(ranks, func(rank int) any {
		state, layout, shape := map[string]any{"step": 1}, sharding.Shard(dim, "data"), []int{side, side}
		for i := range count {
			values := make([]float32, layout.Spec.Box(line(ranks), shape, rank).Elements())
			for j := range values {
				values[j] = float32(i + dim)
			}
			state[fmt.Sprintf("layers.%d.experts.%d.weight", i/100, i%100)] = tensor.Of(values, shape...).With(layout)
		}
		return state
	})
}

func TestHundredThousandShards(t *testing.T) {
	t.Parallel()
	out := saveAlone(t, experts(5000, 20, 20, 0), checkpoint.Options{Mesh: line(20)})
	got, err := load(out, checkpoint.Ranks{0: nil, 1: nil, 2: nil}, checkpoint.LoadOptions{Mesh: line(3)})
	ok(t, err, same(got, experts(5000, 20, 3, 0)))
}

func BenchmarkManyTensors(b *testing.B) {
	for _, size := range []struct{ count, side int }{{10_000, 64}, {100_000, 8}} {
		m, err := checkpoint.NewManager(ctx, b.TempDir(), checkpoint.Options{Mesh: line(2), Keep: keepOne.Keep})
		ok(b, err)
		rows, columns := experts(size.count, size.side, 2, 0), experts(size.count, size.side, 2, 1)
		for _, test := range []struct {
			name string
			call func() error
		}{
			{"save", func() error { return errorOf(m.Save(ctx, 1, rows, checkpoint.SaveOptions{})) }},
			{"load", func() error { return errorOf(m.Restore(ctx, rows, checkpoint.RestoreOptions{})) }},
			{"reshard", func() error { return errorOf(m.Restore(ctx, columns, checkpoint.RestoreOptions{})) }},
		} {
			b.Run(fmt.Sprint(size.count, "/", test.name), func(b *testing.B) {
				b.ReportAllocs()
				ok(b, errorOf(m.Save(ctx, 1, rows, checkpoint.SaveOptions{})), test.call())
				for b.Loop() {
					ok(b, test.call())
				}
			})
		}
		ok(b, m.Close())
	}
}

func BenchmarkList10000(b *testing.B) {
	out, contents := b.TempDir(), readFile(b, "testdata/v1/manifest.json")
	for i := range int64(10_000) {
		name := filepath.Join(out, outdir.Attempt{Step: i, Epoch: 1, Sequence: i}.Manifest())
		ok(b, os.Mkdir(filepath.Dir(name), 0o777), os.WriteFile(name, contents, 0o666))
	}
	for b.Loop() {
		if n := len(listed(b, out)); n != 10_000 {
			b.Fatalf("listed %d", n)
		}
	}
}
