package llama

import (
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/model/internal/decoder"
	"github.com/waypost/waypost/trainer/nn"
)

// pass is what the stages of one device share.
type pass struct {
	Config
	*decoder.Stream
	heads                nn.Heads // the device's
	queries, keys, inner int      // the widths of its shares
	rotary               *nn.Rotary
	wide                 []float32 // gradients within a stage
}

func (m llama) Plan(dev *device.Device, setup model.Setup) []model.Stage {
	c := m.cfg
	p := &pass{Config: c, Stream: decoder.NewStream(dev, setup, c.Context, c.Width), heads: nn.Heads{Size: c.HeadSize}}
	p.heads.First, p.heads.Count = p.Axis.Share(c.Heads)
	p.queries, p.keys = p.heads.Count*c.HeadSize, max(1, c.KVHeads*p.heads.Count/c.Heads)*c.HeadSize
	p.heads.Group = p.queries / p.keys
	_, p.inner = p.Axis.Share(c.Inner)
	p.rotary = p.Build.Rotary("rotary", c.Context, c.Rope.frequencies(c.HeadSize))
	p.wide = p.Build.Buffer("gradient.wide", 2*max(p.inner, p.queries+p.keys))

	stages := []model.Stage{p.embedding()}
	for i := range c.Layers {
		stages = append(stages, p.Build.Recomputable(&p.X, c.Width, func() model.Stage { return p.block(i) }))
	}
	return append(stages, p.loss())
}

func (p *pass) embedding() model.Stage {
	tokens := p.Build.Embedding("embedding", p.Vocab, p.Width)
	if p.Padded {
		tokens.Padding = p.Pad
	}
	return model.Stage{
		Name: "embedding", Uses: []int{tokenTable},
		Forward: func(b *model.Batch, w [][]float32) {
			p.Begin(b)
			p.X = tokens.Forward(p.Inputs, w[tokenTable])
		},
		Backward: func(_ *model.Batch, _, grad [][]float32) {
			if !p.Tied {
				clear(grad[tokenTable])
			}
			tokens.Backward(grad[tokenTable], p.DX)
		},
	}
}

// linear builds a projection. With second, another has already set its input's gradient.
func (p *pass) linear(name string, in, out int, second bool) *nn.Linear {
	l := p.Build.Linear(name, in, out)
	l.Transposed, l.Accumulate = true, second
	return l
}

func (p *pass) block(i int) model.Stage {
	h := blockName(i)
	attend, attendBackward := p.attention(h)
	mlp, mlpBackward := p.mlp(h)
	return model.Stage{
		Name: h, Group: 1 + i,
		Forward: func(b *model.Batch, w [][]float32) {
			attend(b, w)
			mlp(b, w)
		},
		Backward: func(b *model.Batch, w, grad [][]float32) {
			mlpBackward(b, w, grad)
			attendBackward(b, w, grad)
		},
	}
}

func (p *pass) attention(h string) (forward func(*model.Batch, [][]float32), backward func(b *model.Batch, w, grad [][]float32)) {
	var (
		norm      = p.Build.RMSNorm(h+".input_layernorm", p.Width, p.Epsilon)
		query     = p.linear(h+".self_attn.q_proj", p.Width, p.queries, false)
		key       = p.linear(h+".self_attn.k_proj", p.Width, p.keys, true)
		value     = p.linear(h+".self_attn.v_proj", p.Width, p.keys, true)
		attention = p.Build.Attention(h+".self_attn", p.Context, p.heads, p.Site(p.Dropout))
		mix       = p.linear(h+".self_attn.o_proj", p.queries, p.Width, false)
	)
	forward = func(b *model.Batch, w [][]float32) {
		y := norm.Forward(p.X, w[norm1Gain])
		q := query.Forward(y, w[queryWeight], nil, nil)
		k := key.Forward(y, p.ownHead(w[keyWeight]), nil, nil)
		v := value.Forward(y, p.ownHead(w[valueWeight]), nil, nil)
		p.rotary.Forward(q, b.Samples)
		p.rotary.Forward(k, b.Samples)
		y = attention.Forward(b, device.Dense(q, p.queries), device.Dense(k, p.keys), device.Dense(v, p.keys))
		p.Join(b, mix, nn.Dropout{}, y, w[mixWeight], nil)
	}
	backward = func(b *model.Batch, w, grad [][]float32) {
		nq, nk := len(p.Inputs)*p.queries, len(p.Inputs)*p.keys
		dy, dq, dk, dv := p.wide[:nq], p.wide[nq:2*nq], p.wide[2*nq:][:nk], p.wide[2*nq+nk:][:nk]
		mix.Backward(dy, grad[mixWeight], nil, p.DX, w[mixWeight])
		attention.Backward(b, device.Dense(dq, p.queries), device.Dense(dk, p.keys), device.Dense(dv, p.keys), dy)
		p.rotary.Backward(dq, b.Samples)
		p.rotary.Backward(dk, b.Samples)
		query.Backward(p.Narrow, grad[queryWeight], nil, dq, w[queryWeight])
		p.headBackward(key, grad[keyWeight], dk, w[keyWeight])
		p.headBackward(value, grad[valueWeight], dv, w[valueWeight])
		p.Axis.Sum(p.Narrow)
		norm.Backward(p.DX, grad[norm1Gain], p.Narrow, w[norm1Gain])
	}
	return forward, backward
}

// sharesHead reports whether several devices attend to one head of keys and values. Each of them
// then holds the weights of all such heads.
func (p *pass) sharesHead() bool { return p.Axis.Size > p.KVHeads }

// ownHead returns the rows that the device uses of its keys' or values' weight.
func (p *pass) ownHead(weight []float32) []float32 {
	if !p.sharesHead() {
		return weight
	}
	return decoder.Part(weight, p.Axis.Index*p.KVHeads/p.Axis.Size, p.KVHeads)
}

func (p *pass) headBackward(l *nn.Linear, dWeight, dy, weight []float32) {
	shared := p.sharesHead() && dWeight != nil
	if shared {
		clear(dWeight)
	}
	l.Backward(p.Narrow, p.ownHead(dWeight), nil, dy, p.ownHead(weight))
	if shared {
		p.Axis.Sum(dWeight)
	}
}

func (p *pass) mlp(h string) (forward func(*model.Batch, [][]float32), backward func(b *model.Batch, w, grad [][]float32)) {
	var (
		norm   = p.Build.RMSNorm(h+".post_attention_layernorm", p.Width, p.Epsilon)
		gate   = p.linear(h+".mlp.gate_proj", p.Width, p.inner, false)
		up     = p.linear(h+".mlp.up_proj", p.Width, p.inner, true)
		swiGLU = p.Build.SwiGLU(h+".mlp.act", p.inner)
		down   = p.linear(h+".mlp.down_proj", p.inner, p.Width, false)
	)
	forward = func(b *model.Batch, w [][]float32) {
		y := norm.Forward(p.X, w[norm2Gain])
		y = swiGLU.Forward(gate.Forward(y, w[gateWeight], nil, nil), up.Forward(y, w[upWeight], nil, nil))
		p.Join(b, down, nn.Dropout{}, y, w[downWeight], nil)
	}
	backward = func(_ *model.Batch, w, grad [][]float32) {
		n := len(p.Inputs) * p.inner
		dGate, dUp := p.wide[:n], p.wide[n:2*n]
		down.Backward(dGate, grad[downWeight], nil, p.DX, w[downWeight])
		swiGLU.Backward(dGate, dUp, dGate)
		gate.Backward(p.Narrow, grad[gateWeight], nil, dGate, w[gateWeight])
		up.Backward(p.Narrow, grad[upWeight], nil, dUp, w[upWeight])
		p.Axis.Sum(p.Narrow)
		norm.Backward(p.DX, grad[norm2Gain], p.Narrow, w[norm2Gain])
	}
	return forward, backward
}

func (p *pass) loss() model.Stage {
	norm, classifier := p.Build.RMSNorm("norm", p.Width, p.Epsilon), p.Build.Classifier("head", p.Width, p.Vocab)
	return model.Stage{
		Name: "head",
		Forward: func(b *model.Batch, w [][]float32) {
			p.X = norm.Forward(p.X, w[finalGain])
			p.End(b, classifier, w[p.head()])
		},
		Backward: func(b *model.Batch, w, grad [][]float32) {
			b.Loss = classifier.Loss(p.Narrow, grad[p.head()], p.X, w[p.head()], p.Targets)
			clear(p.DX)
			norm.Backward(p.DX, grad[finalGain], p.Narrow, w[finalGain])
		},
	}
}
