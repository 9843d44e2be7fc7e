// Package llama is Llama, as Hugging Face's LlamaForCausalLM defines it, with the same names and
// shapes for its parameters: RMS norms, rotary positions, grouped queries and a SwiGLU MLP.
package llama

import (
	"fmt"
	"strings"

	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/model/internal/decoder"
)

// The parameters of group 0, in order. A tied model lacks the last.
const (
	tokenTable = iota
	finalGain
	headWeight
)

// The parameters of a block's group, in order.
const (
	norm1Gain = iota
	queryWeight
	keyWeight
	valueWeight
	mixWeight
	norm2Gain
	gateWeight
	upWeight
	downWeight
)

const (
	prefix   = "model."
	headName = "lm_head.weight"
)

type llama struct{ cfg Config }

// New returns the model that cfg describes.
func New(cfg Config) (model.Language, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	return llama{cfg}, nil
}

func (m llama) Context() int         { return m.cfg.Context }
func (m llama) Vocab() int           { return m.cfg.Vocab }
func (m llama) HFConfig() []byte     { return m.cfg.hfConfig() }
func (m llama) Sample() model.Sample { return decoder.Sample(m.cfg.Context) }

// ParamName leaves out stored frequencies and the copy of a tied head.
func (m llama) ParamName(stored string) (name string, ok bool) {
	switch {
	case stored == headName && m.cfg.Tied, strings.HasSuffix(stored, "rotary_emb.inv_freq"):
		return "", false
	case stored == headName:
		return stored, true
	}
	return prefix + strings.TrimPrefix(stored, prefix), true
}

// Rules leaves the keys' and values' weights whole where several devices need one head.
func (m llama) Rules(size int) ([]model.Rule, error) {
	c := m.cfg
	if err := decoder.CheckSplit(size, c.Heads, c.Inner, c.Vocab); err != nil {
		return nil, err
	}
	rows, columns := sharding.Spec{{model.Tensor}}, sharding.Spec{nil, {model.Tensor}}
	keys := rows
	if size > c.KVHeads {
		keys = nil
	}
	if max(size, c.KVHeads)%min(size, c.KVHeads) != 0 {
		return nil, fmt.Errorf("it must divide the model's %d key and value heads, or be a multiple of them", c.KVHeads)
	}
	return []model.Rule{
		{Pattern: "*.embed_tokens.weight", Spec: rows},
		{Pattern: headName, Spec: rows},
		{Pattern: "*.q_proj.weight", Spec: rows},
		{Pattern: "*.[kv]_proj.weight", Spec: keys},
		{Pattern: "*.o_proj.weight", Spec: columns},
		{Pattern: "*.gate_proj.weight", Spec: rows},
		{Pattern: "*.up_proj.weight", Spec: rows},
		{Pattern: "*.down_proj.weight", Spec: columns},
	}, nil
}

func (m llama) Summed(setup model.Setup) int64 {
	c := m.cfg
	n := decoder.Summed(setup, c.Layers, c.Context, c.Width)
	if setup.Tensor.Size > c.KVHeads {
		n += int64(2*c.Layers) * int64(c.KVHeads*c.HeadSize*c.Width)
	}
	return n
}

func (m llama) Groups() [][]model.Param {
	const std = 0.02
	c := m.cfg
	weight := func(name string, out, in int) model.Param {
		return model.Param{Name: prefix + name + ".weight", Shape: []int{out, in}, Std: std}
	}
	gain := func(name string) model.Param {
		return model.Param{Name: prefix + name + ".weight", Shape: []int{c.Width}, Mean: 1}
	}

	groups := [][]model.Param{{weight("embed_tokens", c.Vocab, c.Width), gain("norm")}}
	if !c.Tied {
		groups[0] = append(groups[0], model.Param{Name: headName, Shape: []int{c.Vocab, c.Width}, Std: std})
	}
	queries, keys := c.Heads*c.HeadSize, c.KVHeads*c.HeadSize
	for i := range c.Layers {
		h := blockName(i)
		groups = append(groups, []model.Param{
			gain(h + ".input_layernorm"),
			weight(h+".self_attn.q_proj", queries, c.Width),
			weight(h+".self_attn.k_proj", keys, c.Width),
			weight(h+".self_attn.v_proj", keys, c.Width),
			weight(h+".self_attn.o_proj", c.Width, queries),
			gain(h + ".post_attention_layernorm"),
			weight(h+".mlp.gate_proj", c.Inner, c.Width),
			weight(h+".mlp.up_proj", c.Inner, c.Width),
			weight(h+".mlp.down_proj", c.Width, c.Inner),
		})
	}
	return groups
}

func blockName(i int) string { return fmt.Sprint("layers.", i) }

// head returns the index in group 0 of the head's weight.
func (c Config) head() int {
	if c.Tied {
		return tokenTable
	}
	return headWeight
}
