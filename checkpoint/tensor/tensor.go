// Package tensor describes the tensors in a checkpoint: a dtype, a global shape, a layout over the
// mesh, and the parts that one rank holds. It wraps the caller's memory and copies nothing.
package tensor

import (
	"context"
	"errors"
	"fmt"
	"unsafe"

	"github.com/waypost/waypost/sharding"
)

// Tensor is one rank's view of a global tensor. A *Tensor that appears twice in a state is tied:
// it is stored once and restored as one.
type Tensor struct {
	DType  DType
	Shape  []int // global
	Layout sharding.Layout
	// Shards are the parts that this rank holds: any number if the layout is Custom, otherwise one.
	// In a restore's template, a tensor with none gets its memory from the restore.
	Shards []Shard
	// Frozen says that the values rarely change. Frozen tensors get files of their own, which the
	// next save clones if they are unchanged. It is a hint: a change is always noticed.
	Frozen bool
}

// Shard is one box of a tensor, in row-major order and little-endian.
type Shard struct {
	// Box is needed only with a Custom layout. Otherwise it follows from the layout and the rank.
	Box sharding.Box
	// Data holds the elements, unless Source is set.
	Data   []byte
	Source Source
}

// Source fills dst with a shard's bytes from offset on, so that a save can stream data that is not
// in memory. It is called concurrently, for whole elements, and may be asked for a range again.
type Source func(ctx context.Context, dst []byte, offset int) error

// Element is a Go type that has a dtype.
type Element interface {
	bool | uint8 | int8 | uint16 | int16 | uint32 | int32 | uint64 | int64 | float32 | float64 | complex64
}

// Of wraps data as a tensor of the given global shape; no shape makes a 0-d tensor. With a layout
// that cuts it (see [Tensor.With]), data is this rank's part. For a dtype that Go lacks, wrap the
// bits and set DType.
func Of[T Element](data []T, shape ...int) *Tensor {
	return &Tensor{DType: dtypeOf[T](), Shape: shape, Shards: []Shard{{Data: Bytes(data)}}}
}

// With sets t's layout and returns t.
func (t *Tensor) With(layout sharding.Layout) *Tensor {
	t.Layout = layout
	return t
}

// Bytes returns the memory of values, without copying.
func Bytes[T Element](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(values[0])))
}

// View returns data as elements, without copying.
func View[T Element](data []byte) []T {
	var element T
	if len(data) < int(unsafe.Sizeof(element)) {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/int(unsafe.Sizeof(element)))
}

func dtypeOf[T Element]() DType {
	switch any(*new(T)).(type) {
	case bool:
		return Bool
	case uint8:
		return U8
	case int8:
		return I8
	case uint16:
		return U16
	case int16:
		return I16
	case uint32:
		return U32
	case int32:
		return I32
	case uint64:
		return U64
	case int64:
		return I64
	case float32:
		return F32
	case float64:
		return F64
	}
	return C64
}

// Validate checks t's dtype, shape and layout against mesh.
func (t *Tensor) Validate(mesh sharding.Mesh) error {
	if !t.DType.Valid() {
		return errors.New("the tensor has no valid dtype")
	}
	if err := sharding.ValidateShape(t.Shape); err != nil {
		return err
	}
	return t.Layout.Validate(mesh, len(t.Shape))
}

// Local returns the shards that rank holds, each with its Box, after checking their sizes.
func (t *Tensor) Local(mesh sharding.Mesh, rank int) ([]Shard, error) {
	if err := t.Validate(mesh); err != nil {
		return nil, err
	}
	shards := t.Shards
	if t.Layout.Kind != sharding.Custom {
		if len(shards) > 1 {
			return nil, fmt.Errorf("a %v tensor has one shard, not %d; several need the Custom layout", t.Layout, len(shards))
		}
		shards = make([]Shard, 1)
		copy(shards, t.Shards)
		box := t.Layout.Spec.Box(mesh, t.Shape, rank)
		if given := shards[0].Box; given.Shape != nil && !given.Equal(box) && given.Elements()+box.Elements() > 0 {
			return nil, fmt.Errorf("layout %v gives rank %d the box %v, not %v", t.Layout, rank, box, given)
		}
		shards[0].Box = box
	}
	for _, shard := range shards {
		n := shard.Box.Elements()
		switch {
		case !shard.Box.Within(t.Shape):
			return nil, fmt.Errorf("box %v is not within shape %v", shard.Box, t.Shape)
		case !t.DType.Packs(n):
			return nil, fmt.Errorf("box %v of %v does not fill whole bytes", shard.Box, t.DType)
		case shard.Source == nil && len(shard.Data) != t.DType.Bytes(n):
			return nil, fmt.Errorf("rank %d's box %v of %v needs %d bytes, not %d",
				rank, shard.Box, t.DType, t.DType.Bytes(n), len(shard.Data))
		}
	}
	return shards, nil
}
