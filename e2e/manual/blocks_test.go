package manual_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

// An item is a shell command, or a whole block in another language.
type item struct {
	language string // "sh" for a command
	text     string
	line     int
}

type page struct {
	name, path string
	items      []item
}

func pages(t *testing.T) (all []page) {
	paths, _ := filepath.Glob(root + "/docs/*.md")
	for _, path := range append(paths, root+"/README.md") {
		all = append(all, page{filepath.Base(path), path, items(read(t, path))})
	}
	return all
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var (
	fence    = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	command  = regexp.MustCompile(`(?m)^ *([^#\s](?:.*\\\n)*.*)$`)
	prompted = regexp.MustCompile(`(?m)^ *\$ ((?:.*\\\n)*.*)$`)
	bare     = regexp.MustCompile(`(?m)^ *(waypost|python|make|go) `)
)

// items reads a page's fenced blocks. One that names no language is output or a drawing, unless it
// has commands or prompts.
func items(markdown string) (all []item) {
	lineAt := func(offset int) int { return 1 + strings.Count(markdown[:offset], "\n") }
	for _, at := range fence.FindAllStringSubmatchIndex(markdown, -1) {
		language, text := markdown[at[2]:at[3]], markdown[at[4]:at[5]]
		shell := language == "sh" || language == "console" || language == ""
		pattern := command
		switch {
		case !shell:
			all = append(all, item{language, text, lineAt(at[4])})
			continue
		case strings.HasPrefix(text, "#!"):
			all = append(all, item{"script", text, lineAt(at[4])})
			continue
		case language != "sh" && (prompted.MatchString(text) || !bare.MatchString(text)):
			pattern = prompted
		}
		for _, line := range pattern.FindAllStringSubmatchIndex(text, -1) {
			all = append(all, item{"sh", text[line[2]:line[3]], lineAt(at[4] + line[2])})
		}
	}
	return all
}

func TestItemsOfAPage(t *testing.T) {
	got := items(strings.ReplaceAll("text\n'''sh\n# note\na \\\n  b\n\nc # d\n'''\n'''\n$ e\nwaypost says\n'''\n"+
		"'''\ndrawing\n'''\n- item\n  '''\n  waypost f\n  '''\n'''yaml\ng: h\n'''\n'''sh\n#!/bin/sh\ni\n'''\n", "'", "`"))
	want := []item{{"sh", "a \\\n  b", 4}, {"sh", "c # d", 7}, {"sh", "e", 10}, {"sh", "waypost f", 18}, {"yaml", "g: h\n", 21}, {"script", "#!/bin/sh\ni\n", 24}}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}
