package job

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/agnivade/levenshtein"
)

// A setting is one key of the job file and the field behind it.
type setting struct {
	key   string // section.name
	field reflect.Value
	rules reflect.StructTag
}

func (j *Job) settings() []setting {
	var all []setting
	for section, fields := range reflect.ValueOf(j).Elem().Fields() {
		if !section.IsExported() {
			continue
		}
		for field, value := range fields.Fields() {
			all = append(all, setting{section.Tag.Get("json") + "." + field.Tag.Get("json"), value, field.Tag})
		}
	}
	return all
}

// canonical forgives letter case, stray spaces and dashes for underscores.
func canonical(key string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(key)), "-", "_")
}

func (j *Job) isSection(name string) bool {
	for _, s := range j.settings() {
		if strings.HasPrefix(s.key, canonical(name)+".") {
			return true
		}
	}
	return false
}

func (j *Job) lookup(key string) (setting, error) {
	for _, s := range j.settings() {
		if s.key == canonical(key) {
			return s, nil
		}
	}
	return setting{}, fmt.Errorf("unknown key %q; %s", key, j.suggest(canonical(key)))
}

// otherNames holds what other tools call our keys.
var otherNames = map[string]string{
	"learning_rate": "lr", "batch_size": "batch", "micro_batch_size": "micro_batch", "max_steps": "steps",
	"warmup_steps": "warmup", "n_layer": "layers", "n_embd": "width", "n_head": "heads", "vocab_size": "vocab",
	"block_size": "context", "seq_len": "context", "grad_clip": "clip", "max_to_keep": "keep", "save_steps": "every",
	"num_key_value_heads": "kv_heads", "intermediate_size": "inner", "hidden_size": "width", "tie_word_embeddings": "tie_head",
	"gradient_checkpointing": "recompute", "activation_checkpointing": "recompute", "frozen": "freeze",
}

// suggest names the key that was probably meant, or else lists the choices.
func (j *Job) suggest(key string) string {
	section, name, dotted := strings.Cut(key, ".")
	if !dotted {
		name = section
	}
	if ours, ok := otherNames[name]; ok {
		name = ours
	}
	best, bestScore := "", min(3, len(name)/2+1)*2
	var sections, siblings []string
	for _, s := range j.settings() {
		itsSection, itsName, _ := strings.Cut(s.key, ".")
		if len(sections) == 0 || sections[len(sections)-1] != itsSection {
			sections = append(sections, itsSection)
			if score := 2 * levenshtein.ComputeDistance(section, itsSection); !dotted && score < bestScore {
				best, bestScore = itsSection, score
			}
		}
		score := 2 * levenshtein.ComputeDistance(name, itsName)
		if itsSection == section {
			siblings = append(siblings, itsName)
		} else {
			score++
		}
		if score < bestScore {
			best, bestScore = s.key, score
		}
	}
	switch {
	case best != "" && best != key:
		return fmt.Sprintf("did you mean %s?", best)
	case siblings != nil:
		return fmt.Sprintf("%s has %s", section, strings.Join(siblings, ", "))
	}
	return "the sections are " + strings.Join(sections, ", ")
}

// Values returns the settings of the given sections as text, by key.
func (j *Job) Values(sections ...string) map[string]string {
	values := map[string]string{}
	for _, s := range j.settings() {
		for _, section := range sections {
			if strings.HasPrefix(s.key, section+".") {
				values[s.key] = fmt.Sprint(s.field.Interface())
			}
		}
	}
	return values
}
