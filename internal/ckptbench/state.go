package ckptbench

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
)

const axis = "fsdp"

type shapes map[string][]int

// States names the states. All but bf16 are float32, and the peers' scripts have the same ones.
const States = "gpt2, bf16, many, swarm, huge, odd or tiny"

var states = map[string]func() shapes{
	"gpt2":  gpt2,
	"bf16":  gpt2,
	"many":  func() shapes { return experts(10_000, 64) },
	"swarm": func() shapes { return experts(100_000, 16) },
	"huge":  func() shapes { return shapes{"embedding.weight": {65536, 4096}} },
	"odd":   odd,
	"tiny": func() shapes {
		return shapes{"fc1.weight": {64, 32}, "fc1.bias": {64}, "fc2.weight": {10, 64}, "fc2.bias": {10}}
	},
}

// gpt2 is GPT-2 124M with both AdamW moments: 444 tensors.
func gpt2() shapes {
	const layers, width, context, vocab = 12, 768, 1024, 50257
	state := shapes{}
	add := func(name string, shape ...int) {
		for _, part := range []string{"model", "exp_avg", "exp_avg_sq"} {
			state[part+"."+name] = shape
		}
	}
	withBias := func(name string, shape ...int) {
		add(name+".weight", shape...)
		add(name+".bias", shape[len(shape)-1])
	}
	add("wte.weight", vocab, width)
	add("wpe.weight", context, width)
	withBias("ln_f", width)
	for layer := range layers {
		prefix := fmt.Sprintf("h.%d.", layer)
		withBias(prefix+"ln_1", width)
		withBias(prefix+"attn.c_attn", width, 3*width)
		withBias(prefix+"attn.c_proj", width, width)
		withBias(prefix+"ln_2", width)
		withBias(prefix+"mlp.c_fc", width, 4*width)
		withBias(prefix+"mlp.c_proj", 4*width, width)
	}
	return state
}

// experts is a mixture of experts, with many small square tensors.
func experts(count, side int) shapes {
	state := shapes{}
	for i := range count {
		state[fmt.Sprintf("layers.%d.experts.%d.weight", i/100, i%100)] = []int{side, side}
	}
	return state
}

// odd has prime and uneven shapes, some with fewer rows than there are ranks.
func odd() shapes {
	state := shapes{}
	for block := range 16 {
		for i, shape := range [][]int{{1}, {2}, {7}, {1, 4099}, {2, 3}, {5, 100003}, {100003, 5}, {1009, 1013}, {31, 37, 41}, {3, 7, 251, 233}} {
			state[fmt.Sprintf("blocks.%d.t%d", block, i)] = shape
		}
	}
	return state
}

// State is one rank's tensors, whose values are a function of step, name and global index.
type State struct {
	Tree  map[string]any
	dtype tensor.DType
	parts []part
	bytes int
}

// A part is a rank's box of a tensor, seen as rows along the last dimension.
type part struct {
	name          string
	data          []byte
	first, length int // the global index of the first element, and the elements of a row
	width         int // of the global tensor's rows
}

// Mesh is the mesh of so many ranks that states are cut over.
func Mesh(ranks int) sharding.Mesh { return sharding.Mesh{{Name: axis, Size: ranks}} }

// NewState returns one of States, with each tensor cut along its first dimension or its last.
func NewState(name string, ranks, rank int, last bool) *State {
	s := &State{Tree: map[string]any{}, dtype: tensor.F32}
	if name == "bf16" {
		s.dtype = tensor.BF16
	}
	for name, shape := range states[name]() {
		layout, end := sharding.Shard(0, axis), len(shape)-1
		if last {
			layout = sharding.Shard(end, axis)
		}
		box, first := layout.Spec.Box(Mesh(ranks), shape, rank), 0
		for d, size := range shape {
			first = first*size + box.Offset[d]
		}
		data := make([]byte, s.dtype.Bytes(box.Elements()))
		s.Tree[name] = &tensor.Tensor{DType: s.dtype, Shape: shape, Layout: layout, Shards: []tensor.Shard{{Box: box, Data: data}}}
		s.parts, s.bytes = append(s.parts, part{name, data, first, box.Shape[end], shape[end]}), s.bytes+len(data)
	}
	return s
}

// rows calls visit with each local row and the bytes that it has at a step.
func (s *State) rows(step int64, visit func(name string, row, want []byte)) {
	var values []uint32
	for _, p := range s.parts {
		key := uint32(step)
		for _, c := range p.name {
			key = key*16777619 + uint32(c)
		}
		key += uint32(p.first)
		values = slices.Grow(values[:0], p.length)[:p.length]
		for row := range slices.Chunk(p.data, max(s.dtype.Bytes(p.length), 1)) {
			for i := range values {
				values[i] = (key+uint32(i))*0x9E3779B1&0x81FFFFFF | 0x3C000000
			}
			want := tensor.Bytes(values)
			if s.dtype != tensor.F32 {
				halves := tensor.View[uint16](want)
				for i, value := range values {
					halves[i] = uint16(value >> 16)
				}
			}
			visit(p.name, row, want[:len(row)])
			key += uint32(p.width)
		}
	}
}

// Fill gives the tensors their values of a step.
func (s *State) Fill(step int64) {
	s.rows(step, func(_ string, row, want []byte) { copy(row, want) })
}

func (s *State) clear() {
	for _, p := range s.parts {
		clear(p.data)
	}
}

// Check fails unless the tensors have their values of a step.
func (s *State) Check(step int64) (err error) {
	s.rows(step, func(name string, row, want []byte) {
		if !bytes.Equal(row, want) && err == nil {
			err = fmt.Errorf("%s was restored with wrong values", name)
		}
	})
	return err
}

func (s *State) copyTo(dst []byte) {
	for _, p := range s.parts {
		dst = dst[copy(dst, p.data):]
	}
}
