package gpt2

import (
	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/nn"
)

// pass is what the stages of one device share. Buffers have a row per token.
type pass struct {
	Config
	build *nn.Builder
	sites int // dropouts made so far

	inputs, targets []int32
	x, dx           []float32 // the residual stream at the current stage, and its gradient
	narrow, wide    []float32 // gradients within a stage
}

func (m gpt2) Plan(dev *device.Device, samples int) []model.Stage {
	c, rows := m.cfg, samples*m.cfg.Context
	build := nn.NewBuilder(dev, rows)
	p := &pass{
		Config: c, build: build,
		inputs: dev.AllocInt32("inputs", rows), targets: dev.AllocInt32("targets", rows),
		dx:     build.Buffer("gradient.stream", c.Width),
		narrow: build.Buffer("gradient.narrow", c.Width),
		wide:   build.Buffer("gradient.wide", max(c.Inner, 3*c.Width)),
	}
	stages := []model.Stage{p.embedding()}
	for i := range c.Layers {
		stages = append(stages, p.block(i))
	}
	return append(stages, p.head())
}

func (p *pass) dropout() nn.Dropout {
	p.sites++
	return nn.Dropout{Rate: p.Dropout, Site: p.sites}
}

// begin fits the shared buffers to the batch, and splits its tokens.
func (p *pass) begin(b *model.Batch) {
	rows := b.Samples * p.Context
	p.inputs, p.targets = p.inputs[:rows], p.targets[:rows]
	p.dx, p.narrow = p.dx[:rows*p.Width], p.narrow[:rows*p.Width]
	for s := range b.Samples {
		sample := b.Tokens[s*(p.Context+1):][:p.Context+1]
		copy(p.inputs[s*p.Context:], sample[:p.Context])
		copy(p.targets[s*p.Context:], sample[1:])
	}
}

func (p *pass) embedding() model.Stage {
	tokens, drop, n := p.build.Embedding("embedding", p.Width), p.dropout(), p.Context*p.Width
	return model.Stage{
		Name: "embedding",
		Forward: func(b *model.Batch, w [][]float32) {
			p.begin(b)
			p.x = tokens.Forward(p.inputs, w[tokenTable])
			for s := range b.Samples {
				sample := p.x[s*n:][:n]
				device.Add(sample, sample, w[positionTable][:n])
			}
			drop.Apply(b, p.x, p.x)
		},
		Backward: func(b *model.Batch, _, grad [][]float32) {
			drop.Apply(b, p.dx, p.dx)
			tokens.Backward(grad[tokenTable], p.dx) // onto the head's part
			clear(grad[positionTable])
			for s := range b.Samples {
				device.Add(grad[positionTable][:n], grad[positionTable][:n], p.dx[s*n:][:n])
			}
		},
	}
}

func (p *pass) block(i int) model.Stage {
	h, build := blockName(i), p.build
	var (
		norm1     = build.LayerNorm(h+".ln_1", p.Width, p.Epsilon)
		qkv       = build.Linear(h+".attn.c_attn", p.Width, 3*p.Width)
		attention = build.Attention(h+".attn", p.Context, p.Heads, p.Width/p.Heads, p.dropout())
		mix       = build.Linear(h+".attn.c_proj", p.Width, p.Width)
		mixDrop   = p.dropout()
		norm2     = build.LayerNorm(h+".ln_2", p.Width, p.Epsilon)
		up        = build.Linear(h+".mlp.c_fc", p.Width, p.Inner)
		gelu      = build.GELU(h+".mlp.act", p.Inner)
		down      = build.Linear(h+".mlp.c_proj", p.Inner, p.Width)
		downDrop  = p.dropout()
	)
	return model.Stage{
		Name: h, Group: 1 + i,
		Forward: func(b *model.Batch, w [][]float32) {
			y := norm1.Forward(p.x, w[norm1Gain], w[norm1Bias])
			y = attention.Forward(b, qkv.Forward(y, w[qkvWeight], w[qkvBias], nil))
			p.join(b, mix, mixDrop, y, w[mixWeight], w[mixBias])

			y = norm2.Forward(p.x, w[norm2Gain], w[norm2Bias])
			y = gelu.Forward(up.Forward(y, w[upWeight], w[upBias], nil))
			p.join(b, down, downDrop, y, w[downWeight], w[downBias])
		},
		Backward: func(b *model.Batch, w, grad [][]float32) {
			d := p.wide[:len(p.inputs)*p.Inner]
			down.Backward(d, grad[downWeight], grad[downBias], downDrop.Apply(b, p.narrow, p.dx), w[downWeight])
			gelu.Backward(d, d)
			up.Backward(p.narrow, grad[upWeight], grad[upBias], d, w[upWeight])
			norm2.Backward(p.dx, grad[norm2Gain], grad[norm2Bias], p.narrow, w[norm2Gain])

			d = p.wide[:3*len(p.dx)]
			mix.Backward(p.narrow, grad[mixWeight], grad[mixBias], mixDrop.Apply(b, d, p.dx), w[mixWeight])
			attention.Backward(b, d, p.narrow)
			qkv.Backward(p.narrow, grad[qkvWeight], grad[qkvBias], d, w[qkvWeight])
			norm1.Backward(p.dx, grad[norm1Gain], grad[norm1Bias], p.narrow, w[norm1Gain])
		},
	}
}

// join ends a branch: the stream becomes stream + dropout(last(y)). Without
// dropout the sum is part of the product.
func (p *pass) join(b *model.Batch, last *nn.Linear, drop nn.Dropout, y, weight, bias []float32) {
	if !drop.Active(b) {
		p.x = last.Forward(y, weight, bias, p.x)
		return
	}
	y = last.Forward(y, weight, bias, nil)
	device.Add(y, drop.Apply(b, y, y), p.x)
	p.x = y
}

func (p *pass) head() model.Stage {
	norm, classifier := p.build.LayerNorm("ln_f", p.Width, p.Epsilon), p.build.Classifier("head", p.Width, p.Vocab)
	return model.Stage{
		Name: "head",
		Forward: func(b *model.Batch, w [][]float32) {
			p.x = norm.Forward(p.x, w[finalGain], w[finalBias])
			if b.Eval {
				b.Loss = classifier.Loss(nil, nil, p.x, w[tokenTable], p.targets)
			}
		},
		Backward: func(b *model.Batch, w, grad [][]float32) {
			b.Loss = classifier.Loss(p.narrow, grad[tokenTable], p.x, w[tokenTable], p.targets)
			clear(p.dx)
			norm.Backward(p.dx, grad[finalGain], grad[finalBias], p.narrow, w[finalGain])
		},
	}
}
