package convert

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
)

// MaxShards limits a copy's ranks times its values, since one process plans for all ranks.
const MaxShards = 1 << 22

// ErrOccupied refuses a copy into an output that has checkpoints, unless it is to be appended.
var ErrOccupied = errors.New("it already holds checkpoints, and the new one would become the latest")

// CopyOptions say how to store a copy.
type CopyOptions struct {
	// Mesh is the copy's; nil keeps the source's. On a new mesh, a sharded tensor keeps those of
	// its axes that the mesh has, and a replicated one stays so. Any other is cut along its first
	// dimension, over every axis but "data". Per-rank values need as many ranks as before.
	Mesh sharding.Mesh
	// Compress compresses the copy, whether or not the source is.
	Compress bool
	// Append allows an output that already has checkpoints. None of them is deleted.
	Append   bool
	Progress Progress
}

// Copy saves the source as the latest checkpoint of out, with the same step, reason, metrics and
// metadata. A foreign source becomes step 0 with checkpoint.ReasonImport, which retention spares.
// After an error out has all of the copy or none of it.
func Copy(ctx context.Context, source *Source, out string, options CopyOptions) (_ checkpoint.Info, err error) {
	if err := source.checkConfirmed(); err != nil {
		return checkpoint.Info{}, err
	}
	info := source.Info()
	save := checkpoint.SaveOptions{Reason: info.Reason, Metadata: source.Metadata(), Metrics: map[string]float64{}}
	if source.Foreign() {
		save.Reason = checkpoint.ReasonImport
	}
	for name, value := range info.Metrics {
		save.Metrics[name] = float64(value)
	}
	total := 0
	for _, t := range source.Tree().Tensors {
		size := t.DType.Bytes(sharding.Elements(t.Shape))
		if t.Layout.Kind == sharding.PerRank {
			size *= info.Mesh.Size()
		}
		total += size
	}
	save.Progress = options.Progress.Of(int64(total))

	mesh, layout := info.Mesh, relayout(options.Mesh)
	if options.Mesh == nil || slices.Equal(mesh, options.Mesh) {
		layout = nil
	} else {
		mesh = options.Mesh
	}
	if values := len(source.Tree().Nodes); mesh.Validate() == nil && mesh.Size()*values > MaxShards {
		return checkpoint.Info{}, fmt.Errorf("%d values on %d ranks exceed a copy's limit of %d shards; use a smaller mesh, which any mesh can restore", values, mesh.Size(), MaxShards)
	}
	ranks, err := source.Stream(ctx, mesh, layout)
	if err != nil {
		return checkpoint.Info{}, err
	}
	manager, err := checkpoint.NewManager(ctx, out, checkpoint.Options{Mesh: mesh, Compress: options.Compress, StartOver: options.Append})
	if err != nil {
		return checkpoint.Info{}, err
	}
	defer func() { err = errors.Join(err, manager.Close()) }()
	saved, err := manager.Save(ctx, info.Step, ranks, save)
	if errors.Is(err, checkpoint.ErrNotRestored) {
		err = fmt.Errorf("%s: %w", manager.URL(), ErrOccupied)
	}
	return saved.Info, err
}

func relayout(mesh sharding.Mesh) func(string, *tensor.Tensor) sharding.Layout {
	var cutting []string
	for _, axis := range mesh {
		if axis.Name != "data" {
			cutting = append(cutting, axis.Name)
		}
	}
	inMesh := func(axis string) bool { return mesh.Index(axis) >= 0 }
	return func(_ string, t *tensor.Tensor) sharding.Layout {
		switch {
		case t.Layout.Kind == sharding.Replicated, slices.ContainsFunc(slices.Concat(t.Layout.Spec...), inMesh):
			return t.Layout
		case len(cutting) == 0 || len(t.Shape) == 0 || !t.DType.Packs(sharding.Elements(t.Shape[1:])):
			return sharding.Layout{Kind: sharding.Replicated}
		}
		return sharding.Shard(0, cutting...)
	}
}
