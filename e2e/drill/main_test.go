// Package drill_test runs `waypost drill`, on sound jobs and on sabotaged ones.
package drill_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/drill"
	"github.com/waypost/waypost/internal/jobtest"
)

// sabotageEnv makes this binary, when a drill starts it as an agent, a faulty waypost.
const sabotageEnv = "DRILL_TEST_SABOTAGE"

func TestMain(m *testing.M) {
	if how := os.Getenv(sabotageEnv); how != "" && os.Args[1] == "train" {
		if err := sabotage(how, os.Args[slices.Index(os.Args, "--out")+1]); err != nil {
			fmt.Fprintln(os.Stderr, "sabotage:", err)
			os.Exit(1)
		}
	}
	jobtest.Main(m)
}

func sabotage(how, out string) error {
	ctx := context.Background()
	reader, err := checkpoint.Open(ctx, out)
	if errors.Is(err, checkpoint.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	defer reader.Close()
	if how == "start-over" {
		os.Args = append(os.Args, "--start-over")
		return nil
	}
	// The job resumes from a copy that has sound checksums and one other bit.
	state, err := reader.Load(ctx, nil, checkpoint.LoadOptions{})
	if err != nil {
		return err
	}
	state.(map[string]any)["model"].(map[string]any)["transformer.ln_f.weight"].(*tensor.Tensor).Shards[0].Data[0] ^= 1
	manager, err := checkpoint.NewManager(ctx, out, checkpoint.Options{StartOver: true})
	if err != nil {
		return err
	}
	_, err = manager.Save(ctx, reader.Info().Step, state, checkpoint.SaveOptions{Metadata: reader.Metadata()})
	return errors.Join(err, manager.Close())
}

// patient keeps a loaded machine from looking like a stalled worker.
const patient = "--set=timeouts.heartbeat=1m"

// run drills to the end, which must be the given exit code, and returns the report.
func run(t *testing.T, code int, args ...string) drill.Report {
	t.Helper()
	return reportOf(t, complete(t, jobtest.Start(t, append([]string{"drill", "--json"}, args...)...)).Exits(code))
}

// complete waits for a drill, which is many jobs long and has deadlines of its own.
func complete(t *testing.T, job *jobtest.Job) *jobtest.Job {
	t.Helper()
	if _, err := job.Job.Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
	return job
}

func reportOf(t *testing.T, job *jobtest.Job) (report drill.Report) {
	t.Helper()
	if err := json.Unmarshal([]byte(job.Stdout()), &report); err != nil {
		t.Fatal(err)
	}
	if report.Passed != (job.Wait() == 0) {
		t.Errorf("passed is %v, with exit code %d", report.Passed, job.Wait())
	}
	return report
}

// requireProblem requires a scenario to have failed for one reason.
func requireProblem(t *testing.T, result drill.Result, texts ...string) {
	t.Helper()
	if result.Passed || len(result.Problems) != 1 {
		t.Fatalf("%s: passed is %v, with the problems %q", result.Name, result.Passed, result.Problems)
	}
	for _, text := range texts {
		if !strings.Contains(result.Problems[0], text) {
			t.Errorf("%s: %q lacks %q", result.Name, result.Problems[0], text)
		}
	}
}

// requireSound checks what a report on a `train` job promises beyond its verdicts.
func requireSound(t *testing.T, report drill.Report, scenarios int) {
	t.Helper()
	if len(report.Scenarios) != scenarios {
		t.Errorf("%d scenarios, want %d", len(report.Scenarios), scenarios)
	}
	for _, result := range report.Scenarios {
		if !is(result.Identical, true) || len(result.Faults) == 0 {
			t.Errorf("%s was not compared, or had no fault", result.Name)
		}
		for _, f := range result.Faults {
			if loses := f.Name == "corrupt-latest" || f.Name == "kill-host-during-save"; loses != (f.StepsLost > 0) {
				t.Errorf("%s: %s lost %d steps", result.Name, f.Name, f.StepsLost)
			}
			if f.SyncStep != nil && f.Name != "corrupt-latest" && *f.SyncStep != f.Step+1 {
				t.Errorf("%s: a notice during step %d stopped the job at step %d", result.Name, f.Step+1, *f.SyncStep)
			}
		}
	}
}

func is(value *bool, want bool) bool { return value != nil && *value == want }
