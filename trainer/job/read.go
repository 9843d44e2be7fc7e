package job

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a job file.
const (
	maxFileBytes = 1 << 20
	maxBrackets  = 256 // bounds nesting, on which the YAML parser is slow
)

// Load returns the checked job that a command line describes: the defaults, then any job files,
// then data files in place of theirs, then overrides.
func Load(jobFiles, dataFiles, overrides []string) (*Job, error) {
	j := Default()
	for _, path := range jobFiles {
		if err := j.ReadFile(path); err != nil {
			return nil, err
		}
	}
	if len(dataFiles) > 0 {
		list := make([]any, len(dataFiles))
		for i, path := range dataFiles {
			list[i] = path
		}
		if err := j.apply("data.files", list, "--data", "."); err != nil {
			return nil, err
		}
	}
	for _, assignment := range overrides {
		if err := j.Set(assignment); err != nil {
			return nil, err
		}
	}
	return j, j.Check()
}

// ReadFile applies a job file. Paths in it are relative to the file.
func (j *Job) ReadFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("job file: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if err != nil {
		return fmt.Errorf("job file: %w", err)
	}
	return j.parse(path, bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))
}

func (j *Job) parse(path string, text []byte) error {
	if len(text) > maxFileBytes || bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > maxBrackets {
		return fmt.Errorf("%s is no job file: the limits are 1 MiB and %d brackets; training data goes in --data", path, maxBrackets)
	}
	file, err := parser.ParseBytes(text, 0)
	if err != nil {
		return syntaxError(path, text, err)
	}
	documents := slices.DeleteFunc(file.Docs, func(d *ast.DocumentNode) bool {
		return d.Body == nil || d.Body.Type() == ast.DirectiveType || d.Body.Type() == ast.CommentType
	})
	if len(documents) == 0 {
		return nil
	}
	if len(documents) > 1 {
		return fmt.Errorf("%s holds %d YAML documents; keep one job in a file", path, len(documents))
	}
	// Whole numbers are read from their text, so that 010 is ten and not octal.
	for _, node := range ast.Filter(ast.IntegerType, documents[0].Body) {
		node.(*ast.IntegerNode).Value = node.GetToken().Value
	}
	var document any
	if err := yaml.NodeToValue(documents[0].Body, &document); err != nil {
		return syntaxError(path, text, err)
	}
	sections, ok := document.(map[string]any)
	if !ok {
		return fmt.Errorf("%s is no job file: want sections like \"train: {steps: 300}\"; training data goes in --data", path)
	}
	lines := keyLines(documents[0].Body)
	seen := map[string]string{}
	return j.walk("", sections, func(key string, value any) error {
		where := path
		if line, ok := lines[key]; ok {
			where = fmt.Sprintf("%s:%d", path, line)
		}
		if first, twice := seen[canonical(key)]; twice {
			return fmt.Errorf("%s: %s is already set at %s; remove one", where, key, first)
		}
		seen[canonical(key)] = where
		return j.apply(key, value, where, filepath.Dir(path))
	})
}

// walk visits each key of each section, and each top-level key that is no section.
func (j *Job) walk(prefix string, mapping map[string]any, visit func(key string, value any) error) error {
	for _, name := range slices.Sorted(maps.Keys(mapping)) {
		var err error
		keys, isMapping := mapping[name].(map[string]any)
		switch {
		case prefix != "" || !j.isSection(name):
			err = visit(prefix+name, mapping[name])
		case isMapping:
			err = j.walk(name+".", keys, visit)
		case mapping[name] != nil:
			err = visit(name, mapping[name])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// keyLines returns the line of each key, by its dotted name.
func keyLines(body ast.Node) map[string]int {
	lines := map[string]int{}
	for _, node := range ast.Filter(ast.MappingValueType, body) {
		key := node.(*ast.MappingValueNode).Key
		lines[strings.TrimPrefix(key.GetPath(), "$.")] = key.GetToken().Position.Line
	}
	return lines
}

func syntaxError(path string, text []byte, err error) error {
	if syntax, ok := errors.AsType[yaml.Error](err); ok && syntax.GetToken() != nil {
		message := syntax.GetMessage()
		switch {
		case !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			message += "; if this is training data, it goes in --data"
		case strings.Contains(message, "alias"):
			message += "; put quotes around a pattern that starts with *"
		case bytes.ContainsRune(text, '\u00a0'):
			message += "; the file has no-break spaces, which YAML does not take for spaces"
		}
		return fmt.Errorf("%s:%d: bad YAML: %s", path, syntax.GetToken().Position.Line, message)
	}
	return fmt.Errorf("%s: bad YAML: %w", path, err)
}

// Set applies an override like "mesh.fsdp=2". Paths in it are relative to the working directory.
func (j *Job) Set(assignment string) error {
	key, text, ok := strings.Cut(assignment, "=")
	if !ok {
		return fmt.Errorf("--set %s: want key=value, like mesh.fsdp=2", assignment)
	}
	var value any = text
	if s, err := j.lookup(key); err == nil {
		if s.field.Kind() == reflect.Array {
			text = "[" + strings.Trim(text, "[] ") + "]"
		}
		if _, patterns := s.field.Interface().(Patterns); patterns {
			value = splitPatterns(text)
		} else if kind := s.field.Kind(); kind == reflect.Array || kind == reflect.Slice && strings.HasPrefix(text, "[") {
			if err := yaml.Unmarshal([]byte(text), &value); err != nil {
				return fmt.Errorf("--set %s: want a list, like [a, b]", assignment)
			}
		}
	}
	return j.apply(key, value, "--set", ".")
}

func (j *Job) apply(key string, value any, where, dir string) error {
	if j.isSection(key) {
		return fmt.Errorf("%s: %s is a section, not a key; %s", where, key, j.suggest(canonical(key)+"."))
	}
	s, err := j.lookup(key)
	if err != nil {
		return fmt.Errorf("%s: %w", where, err)
	}
	if err := s.assign(value, dir); err != nil {
		return fmt.Errorf("%s: %s: %w", where, s.key, err)
	}
	if j.origin == nil {
		j.origin = map[string]string{}
	}
	j.origin[s.key] = where
	return nil
}
