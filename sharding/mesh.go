// Package sharding is the arithmetic of laying tensors over devices: a [Mesh] numbers the ranks,
// a [Spec] says which mesh axes cut which dimension, and a [Box] is the part that a rank holds.
//
// Uneven sizes follow PyTorch's DTensor: 5 over 4 ranks is 2, 2, 1, 0, and empty boxes are legal.
package sharding

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// MaxRanks is the size of the largest mesh.
const MaxRanks = 1 << 20

// Axis is one named dimension of a mesh.
type Axis struct {
	Name string `json:"name"`
	Size int    `json:"size"`
}

// Mesh arranges ranks in row-major order: the last axis varies fastest. The empty mesh has one rank.
type Mesh []Axis

// ParseMesh reads the form that String writes: "data=2,fsdp=4".
func ParseMesh(text string) (Mesh, error) {
	var mesh Mesh
	for part := range strings.SplitSeq(text, ",") {
		name, digits, _ := strings.Cut(part, "=")
		size, err := strconv.Atoi(strings.TrimSpace(digits))
		if err != nil {
			return nil, fmt.Errorf("mesh %q: write each axis as NAME=SIZE, as in data=2,fsdp=4", text)
		}
		mesh = append(mesh, Axis{strings.TrimSpace(name), size})
	}
	return mesh, mesh.Validate()
}

func (m Mesh) String() string {
	parts := make([]string, len(m))
	for i, axis := range m {
		parts[i] = axis.Name + "=" + strconv.Itoa(axis.Size)
	}
	return strings.Join(parts, ",")
}

// Validate checks that the axes have distinct names and positive sizes, within [MaxRanks].
func (m Mesh) Validate() error {
	if len(m) > MaxDims {
		return fmt.Errorf("mesh has %d axes; the limit is %d", len(m), MaxDims)
	}
	ranks := 1
	for i, axis := range m {
		switch {
		case axis.Name == "" || m.Index(axis.Name) != i:
			return fmt.Errorf("mesh %s: each axis needs a name of its own", m)
		case axis.Size < 1:
			return fmt.Errorf("mesh %s: the size of %s must be at least 1", m, axis.Name)
		case axis.Size > MaxRanks/ranks:
			return fmt.Errorf("mesh %s has more than %d ranks", m, MaxRanks)
		}
		ranks *= axis.Size
	}
	return nil
}

// Size returns the number of ranks.
func (m Mesh) Size() int {
	size := 1
	for _, axis := range m {
		size *= axis.Size
	}
	return size
}

// Index returns the position of the named axis, or -1.
func (m Mesh) Index(name string) int {
	return slices.IndexFunc(m, func(axis Axis) bool { return axis.Name == name })
}

// Coord returns rank's coordinate on the named axis, and the axis's size.
// An axis that the mesh lacks counts as one of size 1.
func (m Mesh) Coord(rank int, name string) (coord, size int) {
	for _, axis := range slices.Backward(m) {
		if axis.Name == name {
			return rank % axis.Size, axis.Size
		}
		rank /= axis.Size
	}
	return 0, 1
}

// Group returns, in order, the ranks that differ from rank only along the named axes.
func (m Mesh) Group(rank int, axes ...string) []int {
	_, count := m.Position(rank, axes)
	group := make([]int, count)
	for i := range group {
		group[i] = m.Member(rank, axes, i)
	}
	return group
}

// Position returns rank's index in Group(rank, axes...), and that group's size.
func (m Mesh) Position(rank int, axes []string) (index, count int) {
	count = 1
	for _, axis := range slices.Backward(m) {
		if slices.Contains(axes, axis.Name) {
			index += rank % axis.Size * count
			count *= axis.Size
		}
		rank /= axis.Size
	}
	return index, count
}

// Member returns Group(rank, axes...)[index].
func (m Mesh) Member(rank int, axes []string, index int) int {
	member, stride := 0, 1
	for _, axis := range slices.Backward(m) {
		coord := rank % axis.Size
		if slices.Contains(axes, axis.Name) {
			coord, index = index%axis.Size, index/axis.Size
		}
		member += coord * stride
		stride *= axis.Size
		rank /= axis.Size
	}
	return member
}
