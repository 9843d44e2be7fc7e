// Package weights reads a Hugging Face folder, or a checkpoint from any mesh, as a model's parameters.
package weights

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/internal/shm"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/trainer/model"
)

// JobKey is the entry in the metadata of a checkpoint that the trainer wrote. Such a checkpoint has
// its parameters under "model".
const JobKey = "job"

// A Source holds a model's parameters.
type Source struct {
	*convert.Source
	Config []byte            // config.json, or nil if there is none
	stored map[string]string // the stored name of each parameter
}

// Open opens whatever [convert.Open] does. The caller closes it.
func Open(ctx context.Context, path string) (*Source, error) {
	source, err := convert.Open(ctx, path)
	if errors.Is(err, checkpoint.ErrNotFound) {
		return nil, fmt.Errorf("%s is no Hugging Face folder and no checkpoint; download a model to a folder first", path)
	} else if err != nil {
		return nil, err
	}
	w := &Source{Source: source}
	if config, found := source.Metadata()[convert.ConfigKey]; found {
		w.Config = []byte(config)
	}
	return w, nil
}

// Match finds each parameter among the stored tensors, and refuses tensors that would be dropped.
// Its error reads on from the source's name.
func (w *Source) Match(m model.Model) error {
	paramName, demand := func(stored string) (string, bool) { return stored, true }, "the model"
	if language, ok := m.(model.Language); ok {
		paramName, demand = language.ParamName, "its config.json"
	}
	_, trained := w.Metadata()[JobKey]
	flat := w.Tree()
	shapes := map[string][]int{}
	w.stored = map[string]string{}
	for i, stored := range flat.Names {
		name, isWeight := stored, true
		if trained {
			name, isWeight = strings.CutPrefix(stored, "model.")
		}
		if name, isParam := paramName(name); isWeight && isParam {
			w.stored[name], shapes[name] = stored, flat.Tensors[i].Shape
		}
	}
	for _, param := range slices.Concat(m.Groups()...) {
		shape, found := shapes[param.Name]
		if !found {
			return fmt.Errorf("lacks the tensor %s, which %s calls for", param.Name, demand)
		}
		if !slices.Equal(shape, param.Shape) {
			return fmt.Errorf("has %s of shape %v, but %s calls for %v", param.Name, shape, demand, param.Shape)
		}
		delete(shapes, param.Name)
	}
	for name := range shapes {
		return fmt.Errorf("has the tensor %s, for which %s has no place", w.stored[name], demand)
	}
	return nil
}

// ReadParam reads a box of a parameter that Match has found.
func (w *Source) ReadParam(ctx context.Context, param model.Param, box sharding.Box, dst []float32) error {
	return w.Read(ctx, checkpoint.Slice{Name: w.stored[param.Name], Box: box, DType: tensor.F32}, shm.Bytes(dst))
}
