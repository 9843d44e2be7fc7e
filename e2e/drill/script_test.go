//go:build torch

package drill_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/waypost/waypost/drill"
	"github.com/waypost/waypost/internal/jobtest"
)

// script drills a file in testdata, which command names with its arguments.
func script(t *testing.T, command string, flags ...string) *jobtest.Job {
	t.Helper()
	t.Parallel()
	client, _ := filepath.Abs("../../python")
	python := jobtest.Python(t)
	own := t.TempDir()
	cmd := exec.Command("waypost", slices.Concat([]string{"drill", "--json"}, flags, []string{"--", python}, strings.Fields("testdata/"+command))...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+client, "OWN_OUT="+own, "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1")
	job := complete(t, jobtest.StartCommand(t, cmd))
	requireEmpty(t, own)
	return job
}

func TestScriptPassesEveryScenario(t *testing.T) {
	report := reportOf(t, script(t, "walk.py often", "--workers=2", "--run-flag=--heartbeat=3s").Exits(0))
	if len(report.Scenarios) != len(drill.Scenarios())-1 || !is(report.Deterministic, true) {
		t.Errorf("got %+v", report)
	}
	for _, result := range report.Scenarios {
		if resized := result.Name == "resize"; is(result.Restored, true) != resized || is(result.Identical, true) == resized {
			t.Errorf("%s: bit_identical is %v, and restored_identical %v", result.Name, result.Identical, result.Restored)
		}
	}
}

func TestScriptThatSavesOnlyAtItsEnd(t *testing.T) {
	report := reportOf(t, script(t, "walk.py", "--steps=12", "--scenario=kill-worker,kill-during-save,corrupt-latest,disk-full").Exits(0))
	if lost := report.Scenarios[0].StepsLost; report.Steps != 12 || lost != 6 && lost != 7 {
		t.Errorf("a kill in step 7 of %d lost %d steps", report.Steps, lost)
	}
}

func TestScriptThatDoesNotRepeatItself(t *testing.T) {
	report := reportOf(t, script(t, "walk.py often unseeded", "--workers=2", "--scenario=preempt-one,kill-worker").Exits(0))
	for _, result := range report.Scenarios {
		if !is(report.Deterministic, false) || result.Identical != nil || !is(result.Restored, true) {
			t.Errorf("got %+v", result)
		}
	}
}

func TestScriptUnderDDP(t *testing.T) {
	if result := reportOf(t, script(t, "ddp.py", "--workers=2", "--steps=8", "--scenario=kill-worker").Exits(0)).Scenarios[0]; !is(result.Identical, true) {
		t.Errorf("got %+v", result)
	}
}

func TestScriptMistakesAreCaught(t *testing.T) {
	for command, want := range map[string][]string{
		"ddp.py no-optimizer":          {"the final state differs", "leaves out its AdamW optimizer"},
		"ddp.py no-optimizer unseeded": {"loses the script's AdamW optimizer"},
		"walk.py deaf":                 {"ignored the notice"},
		"walk.py lossy":                {"the final state differs", "counter.seen"},
		"walk.py lossy unseeded":       {"differs from the saved one", "counter.seen"},
	} {
		t.Run(command, func(t *testing.T) {
			requireProblem(t, reportOf(t, script(t, command, "--steps=8", "--scenario=preempt-one").Exits(1)).Scenarios[0], want...)
		})
	}
	t.Run("no-restore", func(t *testing.T) {
		result := reportOf(t, script(t, "walk.py no-restore", "--scenario=preempt-one").Exits(1)).Scenarios[0]
		if problems := strings.Join(result.Problems, "\n"); !strings.Contains(problems, "resumed from step 0") {
			t.Errorf("got %s", problems)
		}
	})
}

func TestScriptThatCannotBeDrilled(t *testing.T) {
	for command, want := range map[string]string{"walk.py own-out": "take the output from WAYPOST_OUT", "walk.py no-save": "saved no checkpoint"} {
		t.Run(command, func(t *testing.T) { script(t, command).Exits(1).Says(want) })
	}
}
