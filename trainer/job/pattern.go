package job

import (
	"path"
	"slices"
	"strings"
)

// A Pattern names parameters, as in [path.Match]. It also covers all names below those that it
// matches: transformer.h.0 covers transformer.h.0.ln_1.weight. With a leading !, it exempts them.
type Pattern string

// Covers reports whether the pattern speaks of a name.
func (p Pattern) Covers(name string) bool {
	pattern := strings.TrimPrefix(string(p), "!")
	whole, _ := path.Match(pattern, name)
	below, _ := path.Match(pattern+".*", name)
	return whole || below
}

// Patterns choose a set of parameters.
type Patterns []Pattern

// Match reports whether a name is in the set. The last pattern that covers it decides.
func (ps Patterns) Match(name string) bool {
	for _, p := range slices.Backward(ps) {
		if p.Covers(name) {
			return !strings.HasPrefix(string(p), "!")
		}
	}
	return false
}

// splitPatterns reads a list from the command line, where YAML's quotes would be a nuisance.
func splitPatterns(text string) (list []any) {
	if inner, opens := strings.CutPrefix(text, "["); opens && strings.HasSuffix(inner, "]") {
		text = inner[:len(inner)-1]
	}
	list = []any{}
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.Trim(item, ` "'`); item != "" {
			list = append(list, item)
		}
	}
	return list
}
