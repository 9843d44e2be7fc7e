// Package hf reads, checks and writes Hugging Face's config.json.
package hf

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// A File is a config.json.
type File struct {
	Options map[string]json.RawMessage
	lines   map[string]int
}

// Each of these also matches whole strings, so as to pass over what is in them.
var (
	nonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|Infinity|NaN`)
	wholeReal = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\.0+\b`)
)

// inJSON spells what Python writes and JSON lacks. Python reads 1e999 as infinity.
var inJSON = map[string]string{"Infinity": "1e999", "NaN": `"NaN"`}

// Read parses a config.json.
func Read(data []byte) (*File, error) {
	data = nonFinite.ReplaceAllFunc(bytes.TrimPrefix(data, []byte("\ufeff")), func(word []byte) []byte {
		if word[0] == '"' {
			return word
		}
		return []byte(inJSON[string(word)])
	})
	if err := json.Unmarshal(data, new(json.RawMessage)); err != nil {
		line := 1
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			line += bytes.Count(data[:max(0, syntax.Offset-1)], []byte("\n"))
		}
		return nil, fmt.Errorf("line %d of config.json is not JSON, which has double quotes and no comments or trailing commas: %w", line, err)
	}
	// The syntax is sound, so the decoder cannot fail.
	decoder := json.NewDecoder(bytes.NewReader(data))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return nil, errors.New(`config.json must be an object, like {"model_type": "gpt2"}`)
	}
	f := &File{Options: map[string]json.RawMessage{}, lines: map[string]int{}}
	for line, counted := 1, int64(0); decoder.More(); {
		token, _ := decoder.Token()
		key := token.(string)
		line, counted = line+bytes.Count(data[counted:decoder.InputOffset()], []byte("\n")), decoder.InputOffset()
		var value json.RawMessage
		_ = decoder.Decode(&value)
		if first, twice := f.Options[key]; twice && compact(first) != compact(value) {
			return nil, fmt.Errorf("config.json sets %s on both line %d and line %d; remove one", key, f.lines[key], line)
		}
		f.Options[key], f.lines[key] = value, line
	}
	return f, nil
}

// compact returns a value without spaces, and with 16 for 16.0.
func compact(value json.RawMessage) string {
	var text bytes.Buffer
	_ = json.Compact(&text, value) // it came from JSON
	return wholeReal.ReplaceAllStringFunc(text.String(), func(word string) string {
		if word[0] == '"' {
			return word
		}
		return ""
	})
}

// has reports whether a key is there, and not null.
func (f *File) has(key string) bool { return f.Options[key] != nil && string(f.Options[key]) != "null" }

// Refuse returns the error for a key's value.
func (f *File) Refuse(key, why string) error {
	return fmt.Errorf("line %d of config.json sets %s to %.200s; %s", f.lines[key], key, compact(f.Options[key]), why)
}

// decode reads a key into target, which a missing key or null leaves as it is.
func (f *File) decode(key string, target any) error {
	value, given := f.Options[key]
	if !given {
		return f.misspelt(key)
	}
	err := json.Unmarshal([]byte(compact(value)), target)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		want := map[reflect.Kind]string{
			reflect.Int: "a whole number, without quotes", reflect.Float64: "a finite number, without quotes",
			reflect.Bool: "true or false", reflect.String: "a string", reflect.Struct: "an object",
		}[wrong.Type.Kind()]
		return f.Refuse(key, fmt.Sprintf("%s must be %s", cmp.Or(wrong.Field[strings.LastIndex(wrong.Field, ".")+1:], "it"), want))
	}
	return err
}

// misspelt refuses a near miss of an absent key, whose default would otherwise be taken in silence.
func (f *File) misspelt(key string) error {
	for _, other := range slices.Sorted(maps.Keys(f.Options)) {
		plain := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(other)), "-", "_")
		if len(plain) <= len(key)+1 && levenshtein.ComputeDistance(plain, key) <= 1 {
			return fmt.Errorf("line %d of config.json has the unknown key %q; did you mean %s?", f.lines[other], other, key)
		}
	}
	return nil
}

// Fixed holds the options that change what a model computes, each with the values that are
// implemented, as JSON. The first is Hugging Face's default.
type Fixed map[string][]string

// Parse reads a config into the struct at sizes, which holds the defaults. A field's tag "or" gives
// another name for its key, which wins as it does in transformers. Parse refuses, by name, an
// option that is not implemented.
func (fixed Fixed) Parse(data []byte, sizes any) error {
	f, err := Read(data)
	if err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(fixed)) {
		if f.has(key) && !slices.Contains(fixed[key], compact(f.Options[key])) {
			return f.Refuse(key, "only "+strings.Join(fixed[key], " or ")+" is implemented")
		}
	}
	for field, value := range reflect.ValueOf(sizes).Elem().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if other, has := field.Tag.Lookup("or"); has && f.has(other) {
			key = other
		}
		if err := f.decode(key, value.Addr().Interface()); err != nil {
			return err
		}
	}
	return nil
}

// Encode returns the config of a float32 model with these options and the fields of sizes.
func Encode(options map[string]any, sizes any) []byte {
	options["dtype"] = "float32"
	data, _ := json.Marshal(sizes) // checked numbers and constants always encode
	_ = json.Unmarshal(data, &options)
	data, _ = json.MarshalIndent(options, "", "  ")
	return append(data, '\n')
}
