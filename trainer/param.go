package trainer

import (
	"errors"
	"fmt"
	"slices"

	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/trainer/job"
	"github.com/waypost/waypost/trainer/model"
)

// A param is a model's parameter, with what the job makes of it.
type param struct {
	model.Param
	rule   model.Rule
	frozen bool
}

// describe checks a model's parameters, and gives each its rule and says whether it is frozen.
func describe(j *job.Job, m model.Model) ([][]param, error) {
	rules, err := rulesFor(m, j.Mesh.Tensor)
	if err != nil {
		return nil, fmt.Errorf("mesh.tensor is %d, but %w", j.Mesh.Tensor, err)
	}
	var groups [][]param
	var names []string
	for _, group := range m.Groups() {
		params := make([]param, len(group))
		for i, p := range group {
			params[i] = param{p, model.Match(rules, p.Name), j.Train.Freeze.Match(p.Name)}
			if err := params[i].check(); err != nil {
				return nil, fmt.Errorf("the model's parameter %q: %w", p.Name, err)
			}
			names = append(names, p.Name)
		}
		groups = append(groups, params)
	}
	if len(names) == 0 {
		return nil, errors.New("the model has no parameters")
	}
	for _, pattern := range j.Train.Freeze {
		if !slices.ContainsFunc(names, pattern.Covers) {
			return nil, fmt.Errorf("train.freeze: %s matches no parameter; their names run from %s to %s", pattern, names[0], names[len(names)-1])
		}
	}
	if !slices.ContainsFunc(groups, trains) {
		return nil, errors.New("train.freeze leaves no parameter to train; exempt some with a pattern like !NAME")
	}
	slices.Sort(names)
	for i, name := range names[1:] {
		if name == names[i] {
			return nil, fmt.Errorf("the model has two parameters named %q", name)
		}
	}
	return groups, nil
}

func rulesFor(m model.Model, size int) ([]model.Rule, error) {
	if size == 1 {
		return nil, nil
	}
	if splitter, ok := m.(model.Splitter); ok {
		return splitter.Rules(size)
	}
	return nil, errors.New("the model has no rules for splitting it; set it to 1")
}

func trains(group []param) bool {
	return slices.ContainsFunc(group, func(p param) bool { return !p.frozen })
}

func (p param) check() error {
	if p.Name == "" || len(p.Shape) == 0 || slices.Min(p.Shape) < 1 {
		return fmt.Errorf("it needs a name, and a shape of positive sizes, not %v", p.Shape)
	}
	layout := sharding.Layout{Kind: sharding.Sharded, Spec: p.rule.Spec}
	if err := errors.Join(sharding.ValidateShape(p.Shape), layout.Validate(sharding.Mesh{{Name: model.Tensor, Size: 1}}, len(p.Shape))); err != nil {
		return err
	}
	if dim := p.rule.Dim(); dim >= 0 && p.Shape[dim]%max(1, p.rule.Fused) != 0 {
		return fmt.Errorf("dimension %d of %v cannot hold %d equal tensors", dim, p.Shape, p.rule.Fused)
	}
	return nil
}

// A cut is what the tensor axis leaves a rank of a parameter: parts of equal shape, one after the
// other. The fsdp and data axes then deal out each part's rows.
type cut struct{ parts, rows, row int }

func (p *Plan) cut(param param, rank int) cut {
	boxes := param.rule.Boxes(param.Shape, p.axis(rank))
	return cut{len(boxes), boxes[0].Shape[0], sharding.Elements(boxes[0].Shape[1:])}
}

func (c cut) size() int { return c.parts * c.rows * c.row }

// shard returns the rows of each part that a rank holds.
func (p *Plan) shard(rows, rank int) (start, end int) {
	coord, size := p.Mesh.Coord(rank, "fsdp")
	return sharding.Split(rows, size, coord)
}

// owned returns the rows whose gradient a rank sums: its share, among its replicas, of its shard.
func (p *Plan) owned(rows, rank int) (start, end int) {
	first, last := p.shard(rows, rank)
	coord, size := p.Mesh.Coord(rank, "data")
	start, end = sharding.Split(last-first, size, coord)
	return first + start, first + end
}

// shardSize returns the elements of a cut that a rank holds.
func (p *Plan) shardSize(c cut, rank int) int {
	start, end := p.shard(c.rows, rank)
	return c.parts * (end - start) * c.row
}

// boxes returns where a rank's shard lies in the whole parameter.
func (p *Plan) boxes(param param, rank int) []sharding.Box {
	boxes := param.rule.Boxes(param.Shape, p.axis(rank))
	for _, box := range boxes {
		start, end := p.shard(box.Shape[0], rank)
		box.Offset[0], box.Shape[0] = box.Offset[0]+start, end-start
	}
	return boxes
}

// layout describes the boxes of all ranks.
func (p *Plan) layout(param param) sharding.Layout {
	dim := param.rule.Dim()
	switch {
	case dim >= 0 && param.rule.Fused > 1:
		return sharding.Layout{Kind: sharding.Custom, Replicas: []string{"data"}}
	case dim < 0 && p.Job.Mesh.FSDP == 1:
		return sharding.Layout{Kind: sharding.Replicated}
	case dim < 0:
		return sharding.Shard(0, "fsdp")
	}
	layout := sharding.Shard(dim, model.Tensor)
	if p.Job.Mesh.FSDP > 1 {
		layout.Spec[0] = append(layout.Spec[0], "fsdp")
	}
	return layout
}
