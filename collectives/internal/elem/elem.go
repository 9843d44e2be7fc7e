// Package elem folds arrays of numbers that are held as bytes.
package elem

import "fmt"

// A Type is a kind of element.
type Type uint8

// The types.
const (
	Float32 Type = iota
	Float64
	BFloat16
	Float16
	Int32
	Int64
	Uint8
)

var types = [...]struct {
	name string
	size int
}{{"float32", 4}, {"float64", 8}, {"bfloat16", 2}, {"float16", 2}, {"int32", 4}, {"int64", 8}, {"uint8", 1}}

// Size returns the bytes in one element.
func (t Type) Size() int { return types[t].size }

func (t Type) String() string {
	if int(t) >= len(types) {
		return fmt.Sprintf("type %d", t)
	}
	return types[t].name
}

// An Op combines two elements.
type Op uint8

// The operations.
const (
	Sum Op = iota
	Mean
	Min
	Max
)

func (o Op) String() string {
	if o > Max {
		return fmt.Sprintf("operation %d", o)
	}
	return [...]string{"sum", "mean", "min", "max"}[o]
}
