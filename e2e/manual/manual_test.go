// Package manual_test follows README.md and each page of docs/ in a scratch folder, as a reader would.
//
// Commands of waypost and job files are run, on a smaller model and with every host on loopback.
// What needs Python is run under the tag torch. The targets of make and go must exist, and JSON must
// parse. Anything else fails the test, unless notRun gives the reason.
package manual_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

func TestMain(m *testing.M) { jobtest.Main(m) }

// An excuse covers the commands and blocks of a page that hold a text.
type excuse struct{ page, text, reason string }

func (e excuse) covers(p page, it item) bool {
	return e.page == p.name && strings.Contains(it.text, e.text)
}

var notRun = []excuse{
	{"checkpoints.md", "checkpoint.NewManager", "an excerpt; the package's examples run"},
	{"collectives.md", "collectives.Join", "an excerpt; the package's examples run"},
	{"coordinator.md", "kubectl exec", "needs a cluster; e2e/k8s runs its pods as local processes"},
	{"kubernetes.md", "docker build", "needs a container runtime and a registry"},
	{"kubernetes.md", "kind: JobSet", "needs the JobSet controller"},
	{"metrics.md", "scrape_configs", "Prometheus's own configuration; make test-ui checks the rules and the metrics"},
	{"metrics.md", "tensorboard --logdir", "a server; make test-ui runs its reader"},
	{"metrics.md", "go tool pprof", "interactive; e2e/ui fetches the profile"},
	{"migration.md", "python -m waypost.convert", "make test-python converts from both libraries"},
	{"models.md", "arch.Register", "an excerpt of examples/mlp, which has tests"},
	{"models.md", "go run ./examples/mlp", "the tests of examples/mlp run this command line"},
	{"python.md", "pip install", "make test-python builds and installs the wheel"},
	{"python.md", "WaypostCallback", "an excerpt of examples/python/hf_trainer.py, which make test-python runs"},
	{"slurm.md", "#SBATCH", "make test-slurm submits this very script"},
}

func TestEveryExcuseIsNeeded(t *testing.T) {
	all := pages(t)
	for _, e := range notRun {
		if !slices.ContainsFunc(all, func(p page) bool {
			return slices.ContainsFunc(p.items, func(it item) bool { return e.covers(p, it) })
		}) {
			t.Errorf("%s no longer shows %q: remove it from notRun", e.page, e.text)
		}
	}
}

var usesPython = regexp.MustCompile(`^python |^waypost (run|drill) .*\.py\b`)

func (it item) needsPython() bool {
	return it.language == "python" || it.language == "sh" && usesPython.MatchString(it.text)
}

// follow calls do for each item that has no excuse, page by page.
func follow(t *testing.T, wanted func(page) bool, do func(*site, item)) {
	stock := newStock(t)
	for _, p := range pages(t) {
		p.items = slices.DeleteFunc(p.items, func(it item) bool {
			return slices.ContainsFunc(notRun, func(e excuse) bool { return e.covers(p, it) })
		})
		if len(p.items) == 0 || !wanted(p) {
			continue
		}
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, stock, p)
			for _, it := range p.items {
				t.Logf("%s:%d: %s", p.name, it.line, it.text)
				do(s, it)
			}
		})
	}
}

func TestManual(t *testing.T) {
	follow(t, func(page) bool { return true }, func(s *site, it item) {
		switch program, _, _ := strings.Cut(it.text, " "); {
		case it.needsPython() && !strings.HasPrefix(it.text, "waypost run "): // run takes a stand-in for python
		case it.language == "json":
			if !json.Valid([]byte(it.text)) {
				s.t.Error("this is not JSON")
			}
		case it.language == "yaml" && strings.HasPrefix(it.text, "spec:"):
			s.write("gpu.yaml", it.text) // for the launch that follows
		case it.language == "yaml":
			s.jobFile(it)
		case it.language == "sh" && (program == "waypost" || program == "export"):
			s.command(it.text)
		case it.language == "sh" && program == "make":
			checkMake(s.t, s.words(it.text)[1:])
		case it.language == "sh" && program == "go":
			checkGo(s.t, s.words(it.text)[1:])
		default:
			s.t.Errorf("line %d is not run: teach this test to, or add it to notRun with the reason", it.line)
		}
	})
}

func readAll(t *testing.T, patterns ...string) string {
	var text strings.Builder
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(filepath.Join(root, pattern))
		for _, path := range paths {
			text.WriteString(read(t, path))
		}
	}
	return text.String()
}

func checkMake(t *testing.T, args []string) {
	rules := readAll(t, "Makefile", "mk/*.mk")
	for _, target := range args {
		if !strings.Contains(target, "=") && !regexp.MustCompile(`(?m)^([\w-]+ )*`+regexp.QuoteMeta(target)+`( [\w-]+)*:`).MatchString(rules) {
			t.Errorf("make has no target %s", target)
		}
	}
}

// checkGo requires a go command's packages to exist, and its patterns to match a test or benchmark there.
func checkGo(t *testing.T, args []string) {
	module := strings.Fields(read(t, root+"/go.mod"))[1]
	var tests string
	for _, arg := range args {
		path, version, _ := strings.Cut(strings.Replace(arg, module, ".", 1), "@")
		if !strings.HasPrefix(path, "./") {
			continue
		}
		path = strings.TrimSuffix(path, "/...")
		if _, err := os.Stat(filepath.Join(root, path)); err != nil {
			t.Error(err)
		}
		if version != "" && regexp.MustCompile(`(?m)^(replace|exclude) `).MatchString(read(t, root+"/go.mod")) {
			t.Error("go install refuses a module whose go.mod replaces or excludes")
		}
		tests += readAll(t, path+"/*_test.go")
	}
	for flag, kind := range map[string]string{"-run": "Test", "-bench": "Benchmark"} {
		at := slices.Index(args, flag)
		if at < 0 || args[at+1] == "^$" {
			continue
		}
		top, _, _ := strings.Cut(args[at+1], "/")
		for name := range strings.SplitSeq(top, "|") {
			if !regexp.MustCompile(fmt.Sprintf(`func %s\w*%s`, kind, strings.TrimPrefix(strings.Trim(name, "^$"), kind))).MatchString(tests) {
				t.Errorf("%s %s matches nothing", flag, name)
			}
		}
	}
}
