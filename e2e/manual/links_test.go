package manual_test

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/waypost/waypost/trainer/job"
)

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func TestLinksLeadSomewhere(t *testing.T) {
	readme := read(t, root+"/README.md")
	for _, p := range pages(t) {
		if p.name != "README.md" && !strings.Contains(readme, "(docs/"+p.name+")") {
			t.Errorf("the README does not link to %s", p.name)
		}
		for _, match := range link.FindAllStringSubmatch(fence.ReplaceAllString(read(t, p.path), ""), -1) {
			target, anchor := filepath.Join(filepath.Dir(p.path), cmp.Or(match[1], p.name)), match[2]
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", p.name, err)
			} else if anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(read(t, target), -1), func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
			}) {
				t.Errorf("%s: %s has no heading for #%s", p.name, filepath.Base(target), anchor)
			}
		}
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	text := read(t, root+"/docs/training.md")
	for _, key := range job.Keys() {
		// A row may give several keys of a section.
		section, name, _ := strings.Cut(key, ".")
		if !regexp.MustCompile("(?m)^\\| `" + section + "\\.([^|]*`)?" + name + "`").MatchString(text) {
			t.Errorf("training.md has no row for %s", key)
		}
	}
}
