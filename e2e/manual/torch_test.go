//go:build torch

package manual_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

// The manual's train.py is the README's loop.
func TestManualWithPython(t *testing.T) {
	python := jobtest.Python(t)
	client, _ := filepath.Abs(root + "/python")
	prelude, readme := read(t, "testdata/prelude.py"), items(read(t, root+"/README.md"))
	script := prelude + readme[slices.IndexFunc(readme, func(it item) bool { return it.language == "python" })].text

	follow(t, func(p page) bool { return slices.ContainsFunc(p.items, item.needsPython) }, func(s *site, it item) {
		if !it.needsPython() {
			if strings.HasPrefix(it.text, "waypost ckpt export") {
				s.command(it.text)
			}
			return
		}
		s.write("bin/python", "#!/bin/sh\nPYTHONPATH='"+client+"' HF_HUB_OFFLINE=1 exec '"+python+"' \"$@\"\n")
		s.env = append(s.env, "WAYPOST_OUT="+jobtest.Out(s.t))
		if err := os.WriteFile(s.dir+"/train.py", []byte(script), 0o644); err != nil {
			s.t.Fatal(err)
		}
		switch {
		case it.language == "python":
			s.start("python", "-c", prelude+it.text).Exits(0)
		case strings.HasPrefix(it.text, "python "):
			s.start(s.words(it.text)...).Exits(0)
		default:
			s.command(it.text)
		}
	})
}
