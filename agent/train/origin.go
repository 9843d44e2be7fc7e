package train

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/trainer/arch"
	"github.com/waypost/waypost/trainer/job"
	"github.com/waypost/waypost/trainer/model"
)

// An origin is the model that model.init names. Its zero value stands for weights from the seed.
type origin struct {
	Path string `json:"path,omitempty"`
	// Digest covers the first row of every parameter, which tells trained models apart.
	Digest string `json:"digest,omitempty"`
	Config []byte `json:"-"`

	url     string // of the very checkpoint or folder that Path led to
	missing error  // why it could not be opened, which matters only to a job with no checkpoint
}

func (o origin) String() string {
	if o.Path == "" {
		return "unset"
	}
	return fmt.Sprintf("%s (weights %s)", o.Path, o.Digest)
}

func (o origin) same(earlier origin) bool { return o.Digest == earlier.Digest }

// findOrigin checks model.init and completes j.Model from it. A job that resumes needs no weights
// from there, so it goes by its checkpoint if they have gone, or if their own job has moved on.
func findOrigin(ctx context.Context, j *job.Job, previous *identity) (origin, error) {
	o := origin{Path: string(j.Model.Init)}
	if o.Path == "" {
		return o, nil
	}
	source, err := openWeights(ctx, o.Path)
	if err == nil {
		defer source.close()
	}
	if previous != nil && previous.Origin.Path == o.Path && (err != nil || source.ours && source.url != o.Path) {
		o = previous.Origin
		o.missing = fmt.Errorf("%s no longer holds the weights that the job began with", o.Path)
		return o, arch.Adopt(j, o.Config)
	}
	if err != nil {
		return o, fmt.Errorf("model.init: %w", err)
	}
	o.url, o.Config = source.url, source.config
	if err := arch.Adopt(j, o.Config); err != nil {
		return o, err
	}
	built, err := arch.Build(j.Model, o.Config)
	if err != nil {
		return o, err
	}
	params := slices.Concat(built.Groups()...)
	if err := source.match(params); err != nil {
		return o, fmt.Errorf("model.init: %s %w", o.Path, err)
	}
	rows := make([][]byte, len(params))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(parallelReads)
	for i, param := range params {
		box := sharding.Whole(param.Shape)
		if len(param.Shape) > 1 {
			box.Shape = append([]int{1}, param.Shape[1:]...)
		}
		rows[i] = make([]byte, tensor.F32.Bytes(box.Elements()))
		reads.Go(func() error { return source.read(ctx, param, box, rows[i]) })
	}
	if err := reads.Wait(); err != nil {
		return o, fmt.Errorf("model.init: %w", err)
	}
	o.Digest = fmt.Sprintf("%016x", xxh3.Hash(slices.Concat(rows...)))
	return o, nil
}

const parallelReads = 8

// weights are a Hugging Face folder or a checkpoint, read as a model's parameters.
type weights struct {
	reader *checkpoint.Reader
	close  func()
	url    string
	config []byte
	ours   bool
	stored map[string]string // the stored name of each parameter
}

// match finds each parameter among the stored tensors, and refuses tensors that would be dropped.
func (w *weights) match(params []model.Param) error {
	_, trained := w.reader.Metadata()[identityKey]
	flat := w.reader.Tree()
	shapes := map[string][]int{}
	w.stored = map[string]string{}
	for i, stored := range flat.Names {
		name, isWeight := stored, true
		if trained {
			name, isWeight = strings.CutPrefix(stored, "model.")
		}
		if name, isParam := arch.ParamName(name); isWeight && isParam {
			w.stored[name], shapes[name] = stored, flat.Tensors[i].Shape
		}
	}
	for _, param := range params {
		shape, found := shapes[param.Name]
		if !found {
			return fmt.Errorf("lacks the tensor %s, which its config.json calls for", param.Name)
		}
		if !slices.Equal(shape, param.Shape) {
			return fmt.Errorf("has %s of shape %v, but its config.json calls for %v", param.Name, shape, param.Shape)
		}
		delete(shapes, param.Name)
	}
	for name := range shapes {
		return fmt.Errorf("has the tensor %s, for which its config.json has no place", w.stored[name])
	}
	return nil
}

func (w *weights) read(ctx context.Context, param model.Param, box sharding.Box, dst []byte) error {
	return w.reader.Read(ctx, checkpoint.Slice{Name: w.stored[param.Name], Box: box, DType: tensor.F32}, dst)
}

func openWeights(ctx context.Context, path string) (*weights, error) {
	store, err := storage.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	if config, err := storage.ReadFile(ctx, store, "config.json", 1<<20); err == nil {
		reader, err := checkpoint.OpenSafetensors(ctx, store, "model.safetensors")
		if err != nil {
			return nil, err
		}
		return &weights{reader: reader, close: reader.Close, url: path, config: config}, nil
	}
	reader, err := checkpoint.Open(ctx, path)
	if err != nil {
		return nil, err
	}
	return &weights{reader: reader, close: reader.Close, url: reader.Info().URL, config: []byte(reader.Metadata()[configKey]), ours: true}, nil
}
