package ckptbench

import (
	"fmt"
	"math"

	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
)

const axis = "fsdp"

type shapes map[string][]int

var states = map[string]func() shapes{
	"gpt2": func() shapes { return gpt2(12, 768, 1024, 50257) },
	"tiny": func() shapes { return gpt2(2, 32, 16, 257) },
	"many": many,
}

// gpt2 is a GPT-2 with both AdamW moments. That of 124M parameters has 444 tensors and 1.49 GB.
func gpt2(layers, width, context, vocab int) shapes {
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

// many is a mixture of experts: 10,000 small tensors, 164 MB.
func many() shapes {
	state := shapes{}
	for i := range 10_000 {
		state[fmt.Sprintf("layers.%d.experts.%d.weight", i/100, i%100)] = []int{64, 64}
	}
	return state
}

// state is one rank's float32 tensors, whose values are a function of step, name and global index.
type state struct {
	tree  map[string]any
	parts []part
	bytes int
}

type part struct {
	name   string
	values []float32
	box    sharding.Box
	width  int // of the global tensor's rows
}

// newState shards each tensor, of one or two dimensions, along its first or its last.
func newState(described shapes, mesh sharding.Mesh, rank int, last bool) *state {
	s := &state{tree: map[string]any{}}
	for name, shape := range described {
		layout := sharding.Shard(0, axis)
		if last {
			layout = sharding.Shard(len(shape)-1, axis)
		}
		box := layout.Spec.Box(mesh, shape, rank)
		if len(shape) == 1 {
			box = sharding.Box{Offset: []int{0, box.Offset[0]}, Shape: []int{1, box.Shape[0]}}
		}
		values := make([]float32, box.Elements())
		s.tree[name] = tensor.Of(values, shape...).With(layout)
		s.parts, s.bytes = append(s.parts, part{name, values, box, shape[len(shape)-1]}), s.bytes+4*len(values)
	}
	return s
}

// rows calls visit with each local row and the key of its first element.
func (s *state) rows(step int64, visit func(name string, row []float32, key uint32)) {
	for _, p := range s.parts {
		seed := uint32(step)
		for _, c := range p.name {
			seed = seed*16777619 + uint32(c)
		}
		for i := range p.box.Shape[0] {
			first := (p.box.Offset[0]+i)*p.width + p.box.Offset[1]
			visit(p.name, p.values[i*p.box.Shape[1]:][:p.box.Shape[1]], seed+uint32(first))
		}
	}
}

func value(key uint32) float32 { return math.Float32frombits(key*0x9E3779B1&0x81FFFFFF | 0x3C000000) }

func (s *state) fill(step int64) {
	s.rows(step, func(_ string, row []float32, key uint32) {
		for i := range row {
			row[i] = value(key + uint32(i))
		}
	})
}

func (s *state) clear() {
	for _, p := range s.parts {
		clear(p.values)
	}
}

func (s *state) check(step int64) (err error) {
	s.rows(step, func(name string, row []float32, key uint32) {
		for i, got := range row {
			if got != value(key+uint32(i)) && err == nil {
				err = fmt.Errorf("%s was restored with wrong values", name)
			}
		}
	})
	return err
}

func (s *state) copyTo(dst []byte) {
	for _, p := range s.parts {
		dst = dst[copy(dst, tensor.Bytes(p.values)):]
	}
}
