package gpt2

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
	heads nn.Heads  // the device's
	inner int       // its share of the MLP
	wide  []float32 // gradients within a stage
}

func (m gpt2) Plan(dev *device.Device, setup model.Setup) []model.Stage {
	c := m.cfg
	p := &pass{Config: c, Stream: decoder.NewStream(dev, setup, c.Context, c.Width), heads: nn.Heads{Size: c.Width / c.Heads}}
	p.heads.First, p.heads.Count = p.Axis.Share(c.Heads)
	_, p.inner = p.Axis.Share(c.Inner)
	p.wide = p.Build.Buffer("gradient.wide", max(p.inner, c.Width, 3*p.heads.Count*p.heads.Size))

	stages := []model.Stage{p.embedding()}
	for i := range c.Layers {
		stages = append(stages, p.Build.Recomputable(&p.X, c.Width, func() model.Stage { return p.block(i) }))
	}
	return append(stages, p.head())
}

func (p *pass) embedding() model.Stage {
	tokens, drop, n := p.Build.Embedding("embedding", p.Vocab, p.Width), p.Site(p.Dropout.Embedding), p.Context*p.Width
	return model.Stage{
		Name: "embedding", Uses: []int{tokenTable, positionTable},
		Forward: func(b *model.Batch, w [][]float32) {
			p.Begin(b)
			p.X = tokens.Forward(p.Inputs, w[tokenTable])
			x, positions := device.Dense(p.X, p.Width), device.Dense(w[positionTable], p.Width)
			for i := range x.Rows {
				device.Add(x.Row(i), x.Row(i), positions.Row(p.Build.Position(i)))
			}
			drop.Apply(b, p.X, p.X)
		},
		Backward: func(b *model.Batch, _, grad [][]float32) {
			drop.Apply(b, p.DX, p.DX)
			tokens.Backward(grad[tokenTable], p.DX) // onto the head's part
			if positions := grad[positionTable]; positions != nil {
				clear(positions)
				for s := range b.Samples {
					device.Add(positions[:n], positions[:n], p.DX[s*n:][:n])
				}
			}
		},
	}
}

func (p *pass) block(i int) model.Stage {
	h, build, width := blockName(i), p.Build, p.heads.Count*p.heads.Size
	var (
		norm1     = build.LayerNorm(h+".ln_1", p.Width, p.Epsilon)
		qkv       = p.newFused(h+".attn.c_attn", width)
		attention = build.Attention(h+".attn", p.Context, p.heads, p.Site(p.Dropout.Attention))
		mix       = build.Linear(h+".attn.c_proj", width, p.Width)
		mixDrop   = p.Site(p.Dropout.Residual)
		norm2     = build.LayerNorm(h+".ln_2", p.Width, p.Epsilon)
		up        = build.Linear(h+".mlp.c_fc", p.Width, p.inner)
		gelu      = build.GELU(h+".mlp.act", p.inner)
		down      = build.Linear(h+".mlp.c_proj", p.inner, p.Width)
		downDrop  = p.Site(p.Dropout.Residual)
	)
	return model.Stage{
		Name: h, Group: 1 + i,
		Forward: func(b *model.Batch, w [][]float32) {
			q, k, v := qkv.forward(norm1.Forward(p.X, w[norm1Gain], w[norm1Bias]), w[qkvWeight], w[qkvBias])
			p.Join(b, mix, mixDrop, attention.Forward(b, q, k, v), w[mixWeight], w[mixBias])

			y := norm2.Forward(p.X, w[norm2Gain], w[norm2Bias])
			y = gelu.Forward(up.Forward(y, w[upWeight], w[upBias], nil))
			p.Join(b, down, downDrop, y, w[downWeight], w[downBias])
		},
		Backward: func(b *model.Batch, w, grad [][]float32) {
			rows := len(p.Inputs)
			d := p.wide[:rows*p.inner]
			down.Backward(d, grad[downWeight], grad[downBias], downDrop.Apply(b, p.Narrow, p.DX), w[downWeight])
			gelu.Backward(d, d)
			up.Backward(p.Narrow, grad[upWeight], grad[upBias], d, w[upWeight])
			p.Axis.Sum(p.Narrow)
			norm2.Backward(p.DX, grad[norm2Gain], grad[norm2Bias], p.Narrow, w[norm2Gain])

			dHeads, d := p.Narrow[:rows*width], p.wide[:3*rows*width]
			mix.Backward(dHeads, grad[mixWeight], grad[mixBias], mixDrop.Apply(b, p.wide, p.DX), w[mixWeight])
			dq, dk, dv := qkv.split(d)
			attention.Backward(b, dq, dk, dv, dHeads)
			qkv.backward(p.Narrow, grad[qkvWeight], grad[qkvBias], d, w[qkvWeight])
			p.Axis.Sum(p.Narrow)
			norm1.Backward(p.DX, grad[norm1Gain], grad[norm1Bias], p.Narrow, w[norm1Gain])
		},
	}
}

func (p *pass) head() model.Stage {
	norm, classifier := p.Build.LayerNorm("ln_f", p.Width, p.Epsilon), p.Build.Classifier("head", p.Width, p.Vocab)
	return model.Stage{
		Name: "head",
		Forward: func(b *model.Batch, w [][]float32) {
			p.X = norm.Forward(p.X, w[finalGain], w[finalBias])
			p.End(b, classifier, w[tokenTable])
		},
		Backward: func(b *model.Batch, w, grad [][]float32) {
			b.Loss = classifier.Loss(p.Narrow, grad[tokenTable], p.X, w[tokenTable], p.Targets)
			clear(p.DX)
			norm.Backward(p.DX, grad[finalGain], grad[finalBias], p.Narrow, w[finalGain])
		},
	}
}
