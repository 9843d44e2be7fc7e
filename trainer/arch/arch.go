// Package arch builds the model that a job asks for.
package arch

import (
	"fmt"

	"github.com/waypost/waypost/trainer/job"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/model/gpt2"
)

// Adopt fills j.Model from the Hugging Face config.json of model.init. The job may shorten the
// context and change the dropout; any other key that it gives must agree.
func Adopt(j *job.Job, config []byte) error {
	c, err := gpt2.ParseConfig(config)
	if err != nil {
		return fmt.Errorf("model.init: %s: %w", j.Model.Init, err)
	}
	m := &j.Model
	for _, size := range []struct {
		key    string
		ours   *int
		theirs int
	}{
		{"model.layers", &m.Layers, c.Layers}, {"model.width", &m.Width, c.Width},
		{"model.heads", &m.Heads, c.Heads}, {"model.vocab", &m.Vocab, c.Vocab},
	} {
		if j.Given(size.key) && *size.ours != size.theirs {
			return fmt.Errorf("%s is %d, but the model in %s has %d; remove the key", size.key, *size.ours, m.Init, size.theirs)
		}
		*size.ours = size.theirs
	}
	if !j.Given("model.dropout") {
		m.Dropout = c.Dropout
	}
	if !j.Given("model.context") {
		m.Context = c.Context
	}
	if m.Context > c.Context {
		return fmt.Errorf("model.context is %d, but the model in %s has only %d positions; lower it", m.Context, m.Init, c.Context)
	}
	return nil
}

// Build returns the model that m describes. config is what was passed to Adopt, or nil.
func Build(m job.Model, config []byte) (model.Model, error) {
	c := gpt2.Config{Layers: m.Layers, Width: m.Width, Heads: m.Heads, Vocab: m.Vocab}
	if config != nil {
		var err error
		if c, err = gpt2.ParseConfig(config); err != nil {
			return nil, err
		}
	}
	c.Context, c.Dropout = m.Context, m.Dropout
	return gpt2.New(c)
}

// ParamName maps the name of a tensor in a Hugging Face file to the name of its parameter. It
// reports false for tensors that are no parameters.
func ParamName(stored string) (name string, ok bool) { return gpt2.ParamName(stored) }
