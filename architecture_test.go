package waypost

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const module = "github.com/waypost/waypost/"

// files returns the project's files that have a suffix.
func files(t *testing.T, suffix string) []string {
	t.Helper()
	var found []string
	err := filepath.WalkDir(".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != "." && (entry.Name() == "testdata" || entry.Name()[0] == '.') {
			return filepath.SkipDir
		}
		if strings.HasSuffix(name, suffix) {
			found = append(found, name)
		}
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found no %s files: %v", suffix, err)
	}
	return found
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestImportsPointDownTheTable(t *testing.T) {
	_, table, _ := strings.Cut(read(t, "docs/architecture.md"), "| Package |")
	table, _, _ = strings.Cut(table, "\n\n")
	rows := map[string]int{}
	for row, line := range strings.Split(table, "\n")[2:] {
		for _, name := range regexp.MustCompile("`(.+?)`").FindAllStringSubmatch(strings.Split(line, "|")[1], -1) {
			rows[name[1]] = row
		}
	}
	treeOf := func(dir string) string {
		for tree := dir; tree != "."; tree = path.Dir(tree) {
			if _, listed := rows[tree]; listed {
				return tree
			}
		}
		t.Errorf("%s is not in the table", dir)
		return ""
	}
	for _, name := range files(t, ".go") {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		if err != nil {
			t.Fatal(err)
		}
		for _, spec := range file.Imports {
			if imported, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ours && !strings.HasSuffix(name, "_test.go") {
				if from, to := treeOf(path.Dir(name)), treeOf(imported); from != to && rows[to] <= rows[from] {
					t.Errorf("%s imports %s, which is not below it", name, imported)
				}
			}
		}
	}
}

func TestLinksInTheManualLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):# ]*)(?:#([^)]*))?\)`)
	heading, unfit := regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`[^a-z0-9_ -]`)
	for _, name := range files(t, ".md") {
	links:
		for _, match := range link.FindAllStringSubmatch(read(t, name), -1) {
			target := name
			if match[1] != "" {
				target = path.Join(path.Dir(name), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", name, err)
			} else if match[2] != "" {
				for _, title := range heading.FindAllStringSubmatch(read(t, target), -1) {
					if strings.ReplaceAll(unfit.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-") == match[2] {
						continue links
					}
				}
				t.Errorf("%s: %s has no heading %s", name, target, match[2])
			}
		}
	}
}
