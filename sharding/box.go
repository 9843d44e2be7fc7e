package sharding

import (
	"fmt"
	"slices"
	"strings"
)

// Limits on a tensor's shape.
const (
	MaxDims     = 64
	MaxElements = 1 << 50
)

// Elements returns the product of shape, which is 1 for a 0-d tensor.
func Elements(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

// ValidateShape checks that shape has no negative size and stays within the limits.
func ValidateShape(shape []int) error {
	if len(shape) > MaxDims {
		return fmt.Errorf("shape has %d dimensions; the limit is %d", len(shape), MaxDims)
	}
	n := 1
	for _, size := range shape {
		if size < 0 || size > MaxElements/n {
			return fmt.Errorf("shape %v is negative or has more than 2^50 elements", shape)
		}
		n *= max(size, 1)
	}
	return nil
}

// Box is a rectangular part of a tensor, in elements.
type Box struct {
	Offset []int `json:"offset"`
	Shape  []int `json:"shape"`
}

// Whole returns the box that covers a tensor of the given shape.
func Whole(shape []int) Box {
	n := len(shape)
	both := make([]int, 2*n)
	copy(both[n:], shape)
	return Box{both[:n:n], both[n:]}
}

// Clone returns a box that shares no memory with b.
func (b Box) Clone() Box {
	clone := Whole(b.Shape)
	copy(clone.Offset, b.Offset)
	return clone
}

// Elements returns the number of elements in b.
func (b Box) Elements() int { return Elements(b.Shape) }

// Equal reports whether both boxes have the same offset and shape.
func (b Box) Equal(other Box) bool {
	return slices.Equal(b.Offset, other.Offset) && slices.Equal(b.Shape, other.Shape)
}

// Within reports whether b is a well-formed part of a tensor of the given shape.
func (b Box) Within(shape []int) bool {
	if len(b.Offset) != len(shape) || len(b.Shape) != len(shape) {
		return false
	}
	for d, size := range shape {
		if b.Offset[d] < 0 || b.Shape[d] < 0 || b.Offset[d] > size || b.Shape[d] > size-b.Offset[d] {
			return false
		}
	}
	return true
}

// Overlaps reports whether two boxes of one tensor share an element.
func (b Box) Overlaps(other Box) bool {
	for d := range b.Shape {
		if max(b.Offset[d], other.Offset[d]) >= min(b.end(d), other.end(d)) {
			return false
		}
	}
	return true
}

// Intersect returns the elements that two boxes of one tensor share, and whether there are any.
func (b Box) Intersect(other Box) (Box, bool) {
	if !b.Overlaps(other) {
		return Box{}, false
	}
	shared := Whole(b.Shape)
	for d := range b.Shape {
		shared.Offset[d] = max(b.Offset[d], other.Offset[d])
		shared.Shape[d] = min(b.end(d), other.end(d)) - shared.Offset[d]
	}
	return shared, true
}

func (b Box) end(dim int) int { return b.Offset[dim] + b.Shape[dim] }

// Range returns the boxes that hold, one after another, elements [start, end) of b in row-major order.
func (b Box) Range(start, end int) []Box {
	var boxes []Box
	for start < end {
		// Take whole units of the outermost dimension that start is aligned to.
		piece, unit, rest, taken := b.Clone(), b.Elements(), start, 1
		for d := range b.Shape {
			unit /= b.Shape[d]
			index := rest / unit
			rest %= unit
			piece.Offset[d], piece.Shape[d] = b.Offset[d]+index, 1
			if rest == 0 && end-start >= unit {
				piece.Shape[d] = min((end-start)/unit, b.Shape[d]-index)
				taken = piece.Shape[d] * unit
				break
			}
		}
		boxes = append(boxes, piece)
		start += taken
	}
	return boxes
}

// String writes b as slices: "[0:4, 8:16]".
func (b Box) String() string {
	if len(b.Offset) != len(b.Shape) {
		return fmt.Sprintf("%v at %v", b.Shape, b.Offset)
	}
	parts := make([]string, len(b.Shape))
	for d := range parts {
		parts[d] = fmt.Sprintf("%d:%d", b.Offset[d], b.end(d))
	}
	return "[" + strings.Join(parts, ", ") + "]"
}

// Tile checks that boxes, each within whole, hold every element of whole exactly once.
func Tile(whole Box, boxes []Box) error {
	boxes = slices.DeleteFunc(slices.Clone(boxes), func(b Box) bool { return b.Elements() == 0 })
	if a, b, found := overlap(boxes, 0); found {
		return fmt.Errorf("boxes %v and %v overlap", a, b)
	}
	held := 0
	for _, box := range boxes {
		held += box.Elements()
	}
	if held != whole.Elements() {
		return fmt.Errorf("the boxes hold %d of the %d elements of %v", held, whole.Elements(), whole)
	}
	return nil
}

// overlap finds two overlapping boxes. It splits them into runs that are disjoint along dim and
// goes on to the next dimension within each, so a grid takes n log n.
func overlap(boxes []Box, dim int) (a, b Box, found bool) {
	if len(boxes) < 2 {
		return a, b, false
	}
	if dim == len(boxes[0].Shape) {
		for i, a := range boxes {
			if j := slices.IndexFunc(boxes[:i], a.Overlaps); j >= 0 {
				return boxes[j], a, true
			}
		}
		return a, b, false
	}
	slices.SortFunc(boxes, func(a, b Box) int { return a.Offset[dim] - b.Offset[dim] })
	for len(boxes) > 0 && !found {
		n, reach := 1, boxes[0].end(dim)
		for ; n < len(boxes) && boxes[n].Offset[dim] < reach; n++ {
			reach = max(reach, boxes[n].end(dim))
		}
		a, b, found = overlap(boxes[:n], dim+1)
		boxes = boxes[n:]
	}
	return a, b, found
}
