package tensor

import "fmt"

// DType is a tensor's element type. The names are those of safetensors.
type DType uint8

// Every safetensors dtype.
const (
	Bool DType = iota + 1
	U8
	I8
	U16
	I16
	U32
	I32
	U64
	I64
	F16
	BF16
	F32
	F64
	C64
	F8E5M2
	F8E4M3
	F8E8M0
	F8E4M3FNUZ
	F8E5M2FNUZ
	F6E2M3
	F6E3M2
	F4
)

var dtypes = [...]struct {
	name string
	bits int
}{
	Bool: {"BOOL", 8}, U8: {"U8", 8}, I8: {"I8", 8}, U16: {"U16", 16}, I16: {"I16", 16},
	U32: {"U32", 32}, I32: {"I32", 32}, U64: {"U64", 64}, I64: {"I64", 64},
	F16: {"F16", 16}, BF16: {"BF16", 16}, F32: {"F32", 32}, F64: {"F64", 64}, C64: {"C64", 64},
	F8E5M2: {"F8_E5M2", 8}, F8E4M3: {"F8_E4M3", 8}, F8E8M0: {"F8_E8M0", 8},
	F8E4M3FNUZ: {"F8_E4M3FNUZ", 8}, F8E5M2FNUZ: {"F8_E5M2FNUZ", 8},
	F6E2M3: {"F6_E2M3", 6}, F6E3M2: {"F6_E3M2", 6}, F4: {"F4", 4},
}

// Valid reports whether d is one of the dtypes above.
func (d DType) Valid() bool { return d >= Bool && d <= F4 }

// Bits returns the width of one element.
func (d DType) Bits() int { return dtypes[d].bits }

// Bytes returns the size of n elements. Elements narrower than a byte are packed.
func (d DType) Bytes(n int) int { return n * d.Bits() / 8 }

// Packs reports whether n elements fill whole bytes.
func (d DType) Packs(n int) bool { return n*d.Bits()%8 == 0 }

func (d DType) String() string {
	if !d.Valid() {
		return fmt.Sprintf("dtype %d", uint8(d))
	}
	return dtypes[d].name
}

// MarshalText returns the dtype's name.
func (d DType) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads a dtype's name, such as "BF16".
func (d *DType) UnmarshalText(text []byte) error {
	for candidate := Bool; candidate <= F4; candidate++ {
		if dtypes[candidate].name == string(text) {
			*d = candidate
			return nil
		}
	}
	return fmt.Errorf("unknown dtype %.40q", string(text))
}
