// Package arch builds the model that a job asks for.
package arch

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/waypost/waypost/trainer"
	"github.com/waypost/waypost/trainer/internal/hf"
	"github.com/waypost/waypost/trainer/job"
	"github.com/waypost/waypost/trainer/model"
	"github.com/waypost/waypost/trainer/model/gpt2"
	"github.com/waypost/waypost/trainer/model/llama"
)

// Plan builds a job's model and lays it over the mesh. config is as for Build.
func Plan(j *job.Job, config []byte) (*trainer.Plan, error) {
	m, err := Build(j, config)
	if err != nil {
		return nil, err
	}
	return trainer.NewPlan(j, m)
}

// Build returns the model that a job describes. config is what Adopt returned, or nil.
func Build(j *job.Job, config []byte) (model.Model, error) {
	m := j.Model
	switch {
	case IsCustom(j):
		return custom.New(j)
	case config != nil:
		return Load(config, m.Context)
	case m.Arch == "llama":
		return llama.New(llama.Config{
			Layers: m.Layers, Width: m.Width, Heads: m.Heads, Context: m.Context, Vocab: m.Vocab,
			KVHeads: m.KVHeads, Inner: m.Inner, Dropout: m.Dropout, Tied: m.TieHead, Rope: llama.Rope{Theta: m.RopeTheta},
		})
	}
	return gpt2.New(gpt2.Config{
		Layers: m.Layers, Width: m.Width, Heads: m.Heads, Context: m.Context, Vocab: m.Vocab,
		Inner: m.Inner, Dropout: gpt2.Dropout{Embedding: m.Dropout, Attention: m.Dropout, Residual: m.Dropout},
	})
}

// Load returns the model that a Hugging Face config.json describes. A context of zero takes
// all its positions.
func Load(config []byte, context int) (model.Language, error) {
	f, err := parse(config)
	if err != nil {
		return nil, err
	}
	return f.build(cmp.Or(context, f.Context))
}

// A foreign is a config.json, in the job file's terms.
type foreign struct {
	job.Model
	*hf.File
	dropouts []string // the options that model.dropout replaces
	build    func(context int) (model.Language, error)
}

func parse(config []byte) (f foreign, err error) {
	if f.File, err = hf.Read(config); err != nil {
		return f, err
	}
	switch string(f.Options["model_type"]) {
	case `"gpt2"`:
		c, err := gpt2.ParseConfig(config)
		f.Model = job.Model{
			Arch: "gpt2", Layers: c.Layers, Width: c.Width, Heads: c.Heads, Context: c.Context, Vocab: c.Vocab,
			Dropout: max(c.Dropout.Embedding, c.Dropout.Attention, c.Dropout.Residual), Inner: c.Inner, KVHeads: c.Heads, TieHead: true,
		}
		f.dropouts = []string{"embd_pdrop", "attn_pdrop", "resid_pdrop"}
		f.build = func(context int) (model.Language, error) { c.Context = context; return gpt2.New(c) }
		return f, err
	case `"llama"`:
		c, err := llama.ParseConfig(config)
		f.Model = job.Model{
			Arch: "llama", Layers: c.Layers, Width: c.Width, Heads: c.Heads, Context: c.Context, Vocab: c.Vocab,
			Dropout: c.Dropout, Inner: c.Inner, KVHeads: c.KVHeads, TieHead: c.Tied, RopeTheta: c.Rope.Theta,
		}
		f.dropouts = []string{"attention_dropout"}
		f.build = func(context int) (model.Language, error) { c.Context = context; return llama.New(c) }
		return f, err
	case "":
		return f, errors.New(`config.json has no model_type; add one, "gpt2" or "llama"`)
	}
	return f, f.Refuse("model_type", `only "gpt2" or "llama" is implemented`)
}

// Adopt fills j.Model from the Hugging Face config.json of model.init. The job may shorten the
// context and change the dropout; any other key that it gives must agree. Adopt returns the
// config.json of what the job trains, which keeps all other keys. A custom architecture takes
// only weights from model.init, so for it Adopt does nothing.
func Adopt(j *job.Job, config []byte) ([]byte, error) {
	if IsCustom(j) {
		return nil, nil
	}
	if config == nil {
		return nil, fmt.Errorf("model.init: %s has weights but no config.json, which gives the architecture", j.Model.Init)
	}
	f, err := parse(config)
	if err != nil {
		return nil, fmt.Errorf("model.init: %s: %w", j.Model.Init, err)
	}
	f.Init = j.Model.Init
	if j.Given("model.context") {
		if j.Model.Context > f.Context {
			return nil, fmt.Errorf("model.context is %d, but the model in %s has only %d positions; lower it", j.Model.Context, f.Init, f.Context)
		}
		f.Context = j.Model.Context
	}
	if j.Given("model.dropout") {
		f.Dropout = j.Model.Dropout
		for _, key := range f.dropouts {
			f.Options[key] = fmt.Append(nil, f.Dropout)
		}
	}
	ours := j.Values("model")
	j.Model = f.Model
	theirs := j.Values("model")
	for _, key := range slices.Sorted(maps.Keys(ours)) {
		if j.Given(key) && ours[key] != theirs[key] {
			return nil, fmt.Errorf("%s is %s, but the model in %s has %s; remove the key", key, ours[key], f.Init, theirs[key])
		}
	}
	for _, key := range []string{"dtype", "torch_dtype"} {
		if f.Options[key] != nil {
			f.Options[key] = []byte(`"float32"`)
		}
	}
	config, err = json.MarshalIndent(f.Options, "", "  ")
	return append(config, '\n'), err
}
