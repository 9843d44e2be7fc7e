package model

import (
	"path"
	"slices"

	"github.com/waypost/waypost/sharding"
)

// Tensor names the mesh axis along which a model is split.
const Tensor = "tensor"

// A Splitter is a model that can be split along the tensor axis. Its stages then
// get each device's parts of the parameters. All devices of the axis must arrive
// at the same loss, and at the same gradient for a parameter that no rule cuts.
type Splitter interface {
	// Rules says how parameters are cut over so many devices, or why they cannot
	// be. The first rule that matches a name applies.
	Rules(size int) ([]Rule, error)
	// Summed returns the elements that a full pass sums over the axis, for reports.
	Summed(setup Setup) int64
}

// A Rule gives a partition spec to parameters.
type Rule struct {
	Pattern string        // of names, as in [path.Match]
	Spec    sharding.Spec // cuts one dimension over Tensor
	// Fused counts the equal tensors that lie side by side along that dimension,
	// such as queries, keys and values. Each is cut by itself, and a device gets its
	// parts one after the other. Zero means one.
	Fused int
}

// Match returns the rule for a parameter, or the zero Rule, which cuts nothing.
func Match(rules []Rule, name string) Rule {
	for _, rule := range rules {
		if matched, _ := path.Match(rule.Pattern, name); matched {
			return rule
		}
	}
	return Rule{}
}

// Dim returns the dimension that r cuts, or -1.
func (r Rule) Dim() int {
	return slices.IndexFunc(r.Spec, func(axes []string) bool { return slices.Contains(axes, Tensor) })
}

// Boxes returns the parts of a parameter that a device holds, in their order in memory.
func (r Rule) Boxes(shape []int, axis Axis) []sharding.Box {
	dim := r.Dim()
	if dim < 0 || !axis.Splits() {
		return []sharding.Box{sharding.Whole(shape)}
	}
	boxes := make([]sharding.Box, max(1, r.Fused))
	n := shape[dim] / len(boxes)
	first, count := axis.Share(n)
	for i := range boxes {
		boxes[i] = sharding.Whole(shape)
		boxes[i].Offset[dim], boxes[i].Shape[dim] = i*n+first, count
	}
	return boxes
}

// An Axis is a device's place along the tensor axis. The zero Axis has one device.
type Axis struct {
	Index, Size int
	// AllReduce replaces x, on all devices of the axis, by their sum. If it fails, the
	// trainer drops the pass.
	AllReduce func(x []float32)
}

// Splits reports whether the axis has several devices.
func (a Axis) Splits() bool { return a.Size > 1 }

// Share returns the device's part of n things, as a [Rule] cuts them.
func (a Axis) Share(n int) (first, count int) {
	first, end := sharding.Split(n, max(1, a.Size), a.Index)
	return first, end - first
}

// Sum adds up x over the axis, in place.
func (a Axis) Sum(x []float32) {
	if a.Splits() {
		a.AllReduce(x)
	}
}
