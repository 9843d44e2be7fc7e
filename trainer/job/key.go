package job

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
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

// Keys lists the job file's keys, each as section.name.
func Keys() []string { return slices.Clone(keys) }

var keys = func() (all []string) {
	for _, s := range new(Job).settings() {
		all = append(all, s.key)
	}
	return all
}()

// namesIn lists a section's keys. It is nil for anything else.
func namesIn(section string) (names []string) {
	for _, key := range keys {
		if name, ok := strings.CutPrefix(key, canonical(section)+"."); ok {
			names = append(names, name)
		}
	}
	return names
}

// Choices lists the values of a key that has only a few.
func Choices(key string) []string {
	s, err := Default().lookup(key)
	switch {
	case err != nil:
		return nil
	case s.field.Kind() == reflect.Bool:
		return []string{"true", "false"}
	}
	choices := strings.Fields(s.rules.Get("oneof"))
	if usual := s.field.String(); len(choices) > 0 && !slices.Contains(choices, usual) {
		choices = append(choices, usual) // a program's own
	}
	return choices
}

func (j *Job) lookup(key string) (setting, error) {
	for _, s := range j.settings() {
		if s.key == canonical(key) {
			return s, nil
		}
	}
	return setting{}, fmt.Errorf("unknown key %q; %s", key, suggest(key))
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
