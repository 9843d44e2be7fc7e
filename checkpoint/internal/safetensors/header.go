// Package safetensors encodes and checks the header of a safetensors file.
package safetensors

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/waypost/waypost/checkpoint/internal/jsonscan"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
)

const (
	// MaxHeader is the format's limit on the size of a header's JSON.
	MaxHeader = 100_000_000
	// MetadataKey is the one name that no tensor can have.
	MetadataKey = "__metadata__"

	shardingKey = "DCP_SHARDING_INFO"
)

// Entry is one tensor, or one box of a tensor, in a file.
type Entry struct {
	Name       string
	DType      tensor.DType
	Box        sharding.Box // Offset is zero unless the header is Sharded
	Begin, End int          // bytes, from the start of the data
}

// Header describes a file.
type Header struct {
	Entries  []Entry // in the order of their data
	Metadata map[string]string
	// Sharded says that the entries' offsets are stored, as PyTorch's DCP_SHARDING_INFO.
	Sharded bool
}

// Add appends an entry whose data follows that of the last one.
func (h *Header) Add(name string, dtype tensor.DType, box sharding.Box) {
	begin := h.DataSize()
	h.Entries = append(h.Entries, Entry{name, dtype, box, begin, begin + dtype.Bytes(box.Elements())})
}

// DataSize returns the number of bytes that follow the header.
func (h *Header) DataSize() int {
	if len(h.Entries) == 0 {
		return 0
	}
	return h.Entries[len(h.Entries)-1].End
}

// Encode returns the start of the file, up to its data, padded to a multiple of align bytes.
func (h *Header) Encode(align int) ([]byte, error) {
	b := make([]byte, 8, 256+200*len(h.Entries))
	b = append(b, `{"`+MetadataKey+`":{"format":"pt"`...)
	for _, key := range slices.Sorted(maps.Keys(h.Metadata)) {
		if key != "format" {
			b = jsonscan.AppendString(append(jsonscan.AppendString(append(b, ','), key), ':'), h.Metadata[key])
		}
	}
	if h.Sharded {
		info := append(make([]byte, 0, 80*len(h.Entries)), '{')
		for i, e := range h.Entries {
			info = append(jsonscan.AppendString(jsonscan.Comma(info, i), e.Name), `:{"saved_offsets":`...)
			info = append(jsonscan.AppendInts(info, e.Box.Offset...), '}')
		}
		b = jsonscan.AppendString(append(b, `,"`+shardingKey+`":`...), append(info, '}'))
	}
	b = append(b, '}')
	for _, e := range h.Entries {
		b = append(jsonscan.AppendString(append(b, ','), e.Name), `:{"dtype":"`...)
		b = append(append(b, e.DType.String()...), `","shape":`...)
		b = append(jsonscan.AppendInts(b, e.Box.Shape...), `,"data_offsets":`...)
		b = append(jsonscan.AppendInts(b, e.Begin, e.End), '}')
	}
	for b = append(b, '}'); len(b)%align != 0; {
		b = append(b, ' ')
	}
	if len(b)-8 > MaxHeader {
		return nil, fmt.Errorf("the header of %d tensors needs %d bytes; safetensors allows %d", len(h.Entries), len(b), MaxHeader)
	}
	binary.LittleEndian.PutUint64(b, uint64(len(b)-8))
	return b, nil
}

// Size returns where the data starts in a file of fileSize bytes, given its first 8 bytes.
func Size(start []byte, fileSize int64) (int, error) {
	if len(start) < 8 {
		return 0, errors.New("too short for a safetensors file")
	}
	n := binary.LittleEndian.Uint64(start)
	if n > MaxHeader || int64(n)+8 > fileSize {
		return 0, fmt.Errorf("not a whole safetensors file: it has %d bytes and claims a header of %d", fileSize, n)
	}
	return int(n) + 8, nil
}

// Decode parses the start of a file, up to its data. It checks that the entries tile the data and
// that no name repeats, and returns an index of them by name. The caller checks DataSize.
func Decode(start []byte) (*Header, map[string]int, error) {
	if size, err := Size(start, int64(len(start))); err != nil {
		return nil, nil, err
	} else if size != len(start) {
		return nil, nil, fmt.Errorf("the header has %d bytes and claims %d", len(start), size)
	}
	h := &Header{Metadata: map[string]string{}, Entries: make([]Entry, 0, bytes.Count(start, []byte(`"data_offsets"`)))}
	var info []byte
	s := jsonscan.New(start[8:])
	for name := range s.Object() {
		if string(name) != MetadataKey {
			h.Entries = append(h.Entries, decodeEntry(s, string(name)))
		} else if !s.Word("null") {
			for key := range s.Object() {
				if string(key) == shardingKey {
					info = s.Text()
				} else {
					h.Metadata[string(key)] = string(s.Text())
				}
			}
		}
	}
	if err := s.End(); err != nil {
		return nil, nil, fmt.Errorf("header: %w", err)
	}
	index, err := h.index()
	if h.Sharded = len(info) > 0; h.Sharded && err == nil {
		err = h.decodeOffsets(info, index)
	}
	return h, index, err
}

var origin [sharding.MaxDims]int

func decodeEntry(s *jsonscan.Scanner, name string) Entry {
	e := Entry{Name: name}
	var span []int
	for key := range s.Object() {
		switch string(key) {
		case "dtype":
			s.Fail(e.DType.UnmarshalText(s.Text()))
		case "shape":
			e.Box.Shape = s.Ints(sharding.MaxDims)
		case "data_offsets":
			span = s.Ints(2)
		default:
			s.Raw()
		}
	}
	s.Fail(sharding.ValidateShape(e.Box.Shape))
	if !e.DType.Valid() || e.Box.Shape == nil || len(span) != 2 {
		s.Failf("tensor %q needs dtype, shape and data_offsets", name)
		return e
	}
	dims := min(len(e.Box.Shape), len(origin))
	e.Begin, e.End, e.Box.Offset = span[0], span[1], origin[:dims:dims]
	if n := e.Box.Elements(); !e.DType.Packs(n) || e.End-e.Begin != e.DType.Bytes(n) {
		s.Failf("tensor %q: %v of shape %v does not fill bytes %d to %d", name, e.DType, e.Box.Shape, e.Begin, e.End)
	}
	return e
}

func (h *Header) index() (map[string]int, error) {
	byData := func(a, b Entry) int { return cmp.Or(a.Begin-b.Begin, a.End-b.End) }
	if !slices.IsSortedFunc(h.Entries, byData) {
		slices.SortStableFunc(h.Entries, byData)
	}
	index, end := make(map[string]int, len(h.Entries)), 0
	for i, e := range h.Entries {
		if index[e.Name] = i; len(index) <= i {
			return nil, fmt.Errorf("header: tensor %q appears twice", e.Name)
		}
		if e.Begin != end {
			return nil, fmt.Errorf("header: tensor %q starts at byte %d, but the one before ends at %d", e.Name, e.Begin, end)
		}
		end = e.End
	}
	return index, nil
}

func (h *Header) decodeOffsets(info []byte, index map[string]int) error {
	s := jsonscan.New(info)
	i, known := -1, false
	for name := range s.Object() {
		// The entries usually come in the same order.
		if i, known = i+1, true; i >= len(h.Entries) || h.Entries[i].Name != string(name) {
			i, known = index[string(name)]
		}
		for key := range s.Object() {
			if !known || string(key) != "saved_offsets" {
				s.Raw()
				continue
			}
			box := &h.Entries[i].Box
			box.Offset = s.Ints(sharding.MaxDims)
			if len(box.Offset) != len(box.Shape) || slices.ContainsFunc(box.Offset, tooFar) {
				s.Failf("tensor %q of shape %v cannot be at %v", name, box.Shape, box.Offset)
			}
		}
	}
	if err := s.End(); err != nil {
		return fmt.Errorf("%s: %w", shardingKey, err)
	}
	return nil
}

func tooFar(offset int) bool { return offset > sharding.MaxElements }
