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
	"regexp"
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
	return j.parse(path, text)
}

var (
	lineEnd     = regexp.MustCompile(`\r\n?`)
	emptyIndent = regexp.MustCompile(`(?m)^[ \t]+(#|$)`)
	tabIndent   = regexp.MustCompile(`(?m)^\t+`)
	spaceIndent = regexp.MustCompile(`(?m)^\t* `)
)

// untab mends indentation by tabs, which YAML forbids. Beside spaces their depth is unknown, so they stay.
func untab(text []byte) []byte {
	if text = emptyIndent.ReplaceAll(text, []byte("$1")); spaceIndent.Match(text) {
		return text
	}
	return tabIndent.ReplaceAllFunc(text, func(tabs []byte) []byte { return bytes.Repeat([]byte(" "), len(tabs)) })
}

func (j *Job) parse(path string, text []byte) error {
	if len(text) > maxFileBytes || bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > maxBrackets {
		return fmt.Errorf("%s is no job file: the limits are 1 MiB and %d brackets; training data goes in --data", path, maxBrackets)
	}
	text = untab(lineEnd.ReplaceAll(text, []byte("\n")))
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
		return fmt.Errorf("%s is no job file: want YAML with sections like \"train: {steps: 300}\"; training data goes in --data", path)
	}
	lines := map[string]int{}
	keyLines("", documents[0].Body, lines)
	seen := map[string]string{}
	return walk("", sections, func(key string, value any) error {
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
func walk(prefix string, mapping map[string]any, visit func(key string, value any) error) error {
	for _, name := range slices.Sorted(maps.Keys(mapping)) {
		var err error
		keys, isMapping := mapping[name].(map[string]any)
		switch {
		case prefix != "" || namesIn(name) == nil:
			err = visit(prefix+name, mapping[name])
		case isMapping:
			err = walk(name+".", keys, visit)
		case mapping[name] != nil:
			err = visit(name, mapping[name])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// keyLines records the line of each key under a node, by its dotted name.
func keyLines(prefix string, node ast.Node, lines map[string]int) {
	mapping, ok := node.(ast.MapNode)
	if !ok {
		return
	}
	for entries := mapping.MapRange(); entries.Next(); {
		key := entries.Key().GetToken()
		lines[prefix+key.Value] = key.Position.Line
		keyLines(prefix+key.Value+".", entries.Value(), lines)
	}
}

func syntaxError(path string, text []byte, err error) error {
	if syntax, ok := errors.AsType[yaml.Error](err); ok && syntax.GetToken() != nil {
		message := syntax.GetMessage()
		switch {
		case !slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			message += "; if this is training data, it goes in --data"
		case strings.Contains(message, "already defined"):
			message += "; keep one"
		case strings.Contains(message, "\t"):
			message = "the file is indented with both tabs and spaces; use spaces"
		case strings.Contains(message, "alias"):
			message += "; put quotes around a pattern that starts with *"
		case bytes.ContainsRune(text, '\u00a0'):
			message += "; the file has no-break spaces, which YAML does not take for spaces"
		default:
			message += "; write each key as \"key: value\", and indent a section's keys alike"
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
		if _, patterns := s.field.Interface().(Patterns); patterns {
			value = splitPatterns(text)
		} else if s.field.Kind() == reflect.Slice && strings.HasPrefix(text, "[") {
			if err := yaml.Unmarshal([]byte(text), &value); err != nil {
				return fmt.Errorf("--set %s: want a list, like [a, b]", assignment)
			}
		}
	}
	return j.apply(key, value, "--set", ".")
}

func (j *Job) apply(key string, value any, where, dir string) error {
	if namesIn(key) != nil {
		return fmt.Errorf("%s: %w", where, notAKey(canonical(key), value))
	}
	s, err := j.lookup(key)
	if _, name, _ := strings.Cut(key, "."); err != nil && value == nil && strings.IndexAny(name, "0123456789") == 0 {
		return fmt.Errorf("%s: a comma before %s ends the value; write numbers like 10000 or 0.001, and lists in square brackets", where, name)
	} else if err != nil {
		return fmt.Errorf("%s: %w", where, err)
	}
	if err := s.assign(value, dir); err != nil {
		if hint := s.rules.Get("hint"); hint != "" {
			err = fmt.Errorf("%w; %s", err, hint)
		}
		return fmt.Errorf("%s: %s: %w", where, s.key, err)
	}
	if j.origin == nil {
		j.origin = map[string]string{}
	}
	j.origin[s.key] = where
	return nil
}
