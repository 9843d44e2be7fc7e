package manual_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

func TestVersion(t *testing.T) {
	flag, command := jobtest.Run(t, 0, "--version").Stdout(), jobtest.Run(t, 0, "version").Stdout()
	if flag != command || !strings.HasPrefix(flag, "waypost version ") || !strings.Contains(flag, " go1.") {
		t.Errorf("got %q and %q", flag, command)
	}
}

func TestMistakesGetAHint(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"ls run":                    "did you mean ckpt ls or job ls?",
		"trian":                     "did you mean train?",
		"completion tcsh":           `unknown command "tcsh"`,
		"train":                     "--out is missing: waypost train [JOB.yaml] --out OUT",
		"train --dat book.txt":      "did you mean --data?",
		"train -out run":            "did you mean --out?",
		"train --output-dir run":    "did you mean --out?",
		"train --learning-rate 0.1": "did you mean --set optimizer.lr=VALUE?",
		"plan --data a b c":         "put quotes around a pattern",
	} {
		jobtest.Run(t, 2, strings.Fields(line)...).Says(want)
	}
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	out := filepath.Join(t.TempDir(), "tabbed")
	job := jobtest.Start(t, jobtest.Tiny(out, "checkpoint.every=1e9")...)
	job.Await("step")
	jobtest.Run(t, 0, "job", "save", "tabbed")
	ref := fmt.Sprint(out, "@", job.Await("checkpoint").Step)

	// The last word is the shell's instruction: 0 offers files, 4 none, 6 also no space, 16 folders.
	for line, want := range map[string]string{
		"train --set mesh.f":                       "mesh.fsdp= :6",
		"plan --set optimizer.name=":               "optimizer.name=adamw optimizer.name=sgd :4",
		"launch slurm -- train --set mesh.t":       "mesh.tensor= :6",
		"launch slurm -- t":                        "train :4",
		"drill --scenario kill-w":                  "kill-worker :4",
		"bench checkpoint --state g":               "gpt2 :4",
		"bench allreduce --transport s":            "shm :4",
		"ckpt export run dir --dtype b":            "bf16 :4",
		"job status t":                             "tabbed :4",
		"profile --job t":                          "tabbed :4",
		"ckpt diff a " + out + "@":                 ref + " :4",
		"ckpt show r":                              ":0",
		"ckpt ls r":                                ":16",
		"train --out r":                            ":16",
		"train --out run --data b":                 ":0",
		"train --out run --grace 1":                ":4",
		"run --workers 2 -- python t":              ":0",
		"coordinator status --coordinator a:1 any": ":4",
	} {
		got := jobtest.Run(t, 0, slices.Concat([]string{"__completeNoDesc"}, strings.Fields(line))...).Stdout()
		if got = strings.Join(strings.Fields(got), " "); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
