package inspect

import (
	"regexp"
	"slices"
	"strings"

	"github.com/waypost/waypost/checkpoint/convert"
)

// matching returns the leaves whose names match a pattern. With * (any text) or ? (one character)
// the pattern must match the whole name; without them, any part of it.
func matching(leaves []convert.Leaf, pattern string) []convert.Leaf {
	match := func(name string) bool { return strings.Contains(name, pattern) }
	if strings.ContainsAny(pattern, "*?") {
		var expression strings.Builder
		for _, c := range pattern {
			switch c {
			case '*':
				expression.WriteString(".*")
			case '?':
				expression.WriteString(".")
			default:
				expression.WriteString(regexp.QuoteMeta(string(c)))
			}
		}
		match = regexp.MustCompile("(?s)^" + expression.String() + "$").MatchString
	}
	return slices.DeleteFunc(leaves, func(leaf convert.Leaf) bool { return !match(leaf.Name) })
}
