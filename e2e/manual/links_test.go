package manual_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/waypost/waypost/trainer/job"
)

func TestTheREADMELinksToEveryPage(t *testing.T) {
	readme := read(t, root+"/README.md")
	for _, p := range pages(t) {
		if p.name != "README.md" && !strings.Contains(readme, "(docs/"+p.name+")") {
			t.Errorf("the README does not link to %s", p.name)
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
