// Package gpt2 is GPT-2 with a tied head, as Hugging Face's GPT2LMHeadModel
// defines it, with the same names and shapes for its parameters.
package gpt2

import (
	"fmt"
	"math"
	"strings"

	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/model/internal/decoder"
)

// The parameters of group 0, in order.
const (
	tokenTable = iota
	positionTable
	finalGain
	finalBias
)

// The parameters of a block's group, in order.
const (
	norm1Gain = iota
	norm1Bias
	qkvWeight
	qkvBias
	mixWeight
	mixBias
	norm2Gain
	norm2Bias
	upWeight
	upBias
	downWeight
	downBias
)

type gpt2 struct{ cfg Config }

// New returns the model that cfg describes.
func New(cfg Config) (model.Language, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	return gpt2{cfg}, nil
}

func (m gpt2) Context() int     { return m.cfg.Context }
func (m gpt2) Vocab() int       { return m.cfg.Vocab }
func (m gpt2) HFConfig() []byte { return m.cfg.hfConfig() }

func (m gpt2) Sample() model.Sample { return decoder.Sample(m.cfg.Context) }

const prefix = "transformer."

// ParamName leaves out the attention masks and the copy of the tied head.
func (gpt2) ParamName(stored string) (name string, ok bool) {
	if stored == "lm_head.weight" || strings.HasSuffix(stored, ".attn.bias") || strings.HasSuffix(stored, ".attn.masked_bias") {
		return "", false
	}
	return prefix + strings.TrimPrefix(stored, prefix), true
}

func (m gpt2) Rules(size int) ([]model.Rule, error) {
	rows, columns := sharding.Spec{{model.Tensor}}, sharding.Spec{nil, {model.Tensor}}
	return []model.Rule{
		{Pattern: "*.wte.weight", Spec: rows},
		{Pattern: "*.c_attn.weight", Spec: columns, Fused: 3},
		{Pattern: "*.c_attn.bias", Spec: rows, Fused: 3},
		{Pattern: "*.c_fc.weight", Spec: columns},
		{Pattern: "*.c_fc.bias", Spec: rows},
		{Pattern: "*.c_proj.weight", Spec: rows},
	}, decoder.CheckSplit(size, m.cfg.Heads, m.cfg.Inner, m.cfg.Vocab)
}

func (m gpt2) Summed(setup model.Setup) int64 {
	return decoder.Summed(setup, m.cfg.Layers, m.cfg.Context, m.cfg.Width)
}

func (m gpt2) Groups() [][]model.Param {
	const std = 0.02
	// The layers that write to the residual stream start smaller, so that its
	// variance does not grow with depth.
	c := m.cfg
	residualStd := float32(std / math.Sqrt(float64(2*c.Layers)))
	weight := func(name string, std float32, shape ...int) model.Param {
		return model.Param{Name: prefix + name + ".weight", Shape: shape, Std: std}
	}
	gain := func(name string) model.Param {
		return model.Param{Name: prefix + name + ".weight", Shape: []int{c.Width}, Mean: 1}
	}
	bias := func(name string, n int) model.Param {
		return model.Param{Name: prefix + name + ".bias", Shape: []int{n}}
	}

	groups := [][]model.Param{{
		weight("wte", std, c.Vocab, c.Width), weight("wpe", std, c.Positions, c.Width),
		gain("ln_f"), bias("ln_f", c.Width),
	}}
	for i := range c.Layers {
		h := blockName(i)
		groups = append(groups, []model.Param{
			gain(h + ".ln_1"), bias(h+".ln_1", c.Width),
			weight(h+".attn.c_attn", std, c.Width, 3*c.Width), bias(h+".attn.c_attn", 3*c.Width),
			weight(h+".attn.c_proj", residualStd, c.Width, c.Width), bias(h+".attn.c_proj", c.Width),
			gain(h + ".ln_2"), bias(h+".ln_2", c.Width),
			weight(h+".mlp.c_fc", std, c.Width, c.Inner), bias(h+".mlp.c_fc", c.Inner),
			weight(h+".mlp.c_proj", residualStd, c.Inner, c.Width), bias(h+".mlp.c_proj", c.Width),
		})
	}
	return groups
}

func blockName(i int) string { return fmt.Sprint("h.", i) }
