package plan_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/plan"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
)

// planLarge plans one rank's part of 1,000 tensors of 4 GiB each.
func planLarge(t testing.TB, mesh sharding.Mesh, rank int) *plan.Plan {
	state := map[string]any{}
	unread := []tensor.Shard{{Source: func(context.Context, []byte, int) error { return context.Canceled }}}
	for i := range 1000 {
		name := fmt.Sprintf("%s.layers.%d.mlp.weight", []string{"model", "optimizer"}[i%2], i)
		state[name] = &tensor.Tensor{DType: tensor.F32, Shape: []int{1 << 16, 1 << 14}, Layout: sharding.Shard(0, "fsdp"), Shards: unread}
	}
	p, err := plan.New(map[int]any{rank: state}, plan.Options{Mesh: mesh})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestManifestOf4096Ranks(t *testing.T) {
	for _, replicas := range []int{1, 8} {
		mesh := sharding.Mesh{{Name: "data", Size: replicas}, {Name: "fsdp", Size: 4096 / replicas}}
		m, written := manifest.Manifest{Summary: manifest.Summary{Mesh: mesh}}, 0
		for replica := range replicas {
			// Ranks that differ only along fsdp make the same files, so one stands for them all.
			first := replica * 4096 / replicas
			p := planLarge(t, mesh, first)
			m.Tensors, m.Tree = p.Tensors, p.Tree
			for _, rank := range mesh.Group(first, "fsdp") {
				for _, file := range p.Files {
					written += file.Bytes
					m.Files = append(m.Files, manifest.File{
						Name: file.Name, Size: int64(file.Bytes), Header: 300_000, Checksum: manifest.Checksum(nil), Rank: rank, Tensors: file.Tensors,
					})
				}
			}
		}
		data, err := m.Encode()
		if t.Logf("mesh %v: %d files, a manifest of %d bytes", mesh, len(m.Files), len(data)); err != nil || len(data) > 2e6 {
			t.Errorf("the manifest is too large: %v", err)
		}
		if written != 1000<<32 {
			t.Errorf("the plans write %d bytes of %d", written, 1000<<32)
		}
	}
}

func BenchmarkPlan1000TensorsOver4096Ranks(b *testing.B) {
	for b.Loop() {
		planLarge(b, sharding.Mesh{{Name: "data", Size: 8}, {Name: "fsdp", Size: 512}}, 1234)
	}
}
