package drill_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/storage/gcstest"
)

func requireEmpty(t *testing.T, url string) {
	t.Helper()
	store, err := storage.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	if left, err := store.List(t.Context(), ""); err != nil || len(left) > 0 {
		t.Errorf("%s still holds %v, %v", url, left, err)
	}
}

// The job is as short as a drill allows, and its steps take well under a millisecond.
func TestShortestJobFile(t *testing.T) {
	t.Parallel()
	file, dir, junit := filepath.Join(t.TempDir(), "my job.yaml"), t.TempDir(), filepath.Join(t.TempDir(), "drill.xml")
	err := os.WriteFile(file, []byte(`
model: {layers: 1, width: 6, heads: 2, context: 4, vocab: 17, dropout: 0.1}
data: {format: synthetic}
train: {steps: 1000000, batch: 5, micro_batch: 1}
mesh: {data: 2, fsdp: 2, workers: 2}
`), 0o666)
	if err != nil {
		t.Fatal(err)
	}
	report := run(t, 0, file, patient, "--steps=8", "--dir", dir, "--junit", junit,
		"--scenario=preempt-twice,kill-worker,kill-during-save,resize,corrupt-latest,disk-full")
	requireSound(t, report, 6)
	if report.Steps != 8 || !report.Advice.GraceEnough || report.Advice.SaveSeconds <= 0 {
		t.Errorf("%d steps, with the advice %+v", report.Steps, report.Advice)
	}
	if text, _ := os.ReadFile(junit); !strings.Contains(string(text), `tests="6" failures="0"`) {
		t.Errorf("the JUnit file is\n%s", text)
	}
	requireEmpty(t, dir)
}

func TestBucket(t *testing.T) {
	server := gcstest.Start(t)
	requireSound(t, run(t, 0, patient, "--steps=12", "--dir", server.URL("scratch"), "--scenario=flaky-storage"), 1)
	requireEmpty(t, server.URL("scratch"))
}

func sabotaged(t *testing.T, how string) *jobtest.Job {
	cmd := exec.Command("waypost", "drill", "--json", patient, "--steps=8", "--set=mesh.data=1", "--scenario=preempt-one")
	cmd.Env = append(os.Environ(), sabotageEnv+"="+how)
	return jobtest.StartCommand(t, cmd).Exits(1)
}

func TestFailsIfAResumeChangesABit(t *testing.T) {
	t.Parallel()
	result := reportOf(t, sabotaged(t, "flip")).Scenarios[0]
	requireProblem(t, result, "the final state differs")
	if !is(result.Identical, false) {
		t.Error("bit_identical is not false")
	}
}

// Such a job ends with the right bits.
func TestFailsIfAResumeStartsOver(t *testing.T) {
	t.Parallel()
	result := reportOf(t, sabotaged(t, "start-over")).Scenarios[0]
	requireProblem(t, result, "resumed from step 0, although step 5 was committed")
	if result.StepsLost != 5 {
		t.Errorf("%d steps lost, want 5", result.StepsLost)
	}
}

func TestFailsIfASaveMissesTheGracePeriod(t *testing.T) {
	t.Parallel()
	job := jobtest.Run(t, 1, "drill", patient, "--steps=8", "--grace=1us", "--scenario=preempt-all")
	for _, text := range []string{"preempt-all  FAIL", "missed the grace period of 1µs", "is NOT enough"} {
		if !strings.Contains(job.Stdout(), text) {
			t.Errorf("the report lacks %q", text)
		}
	}
}

func TestFailsIfAScenarioCannotTakePlace(t *testing.T) {
	t.Parallel()
	report := run(t, 1, patient, "--steps=12", "--set=checkpoint.keep=1", "--faults=5", "--scenario=corrupt-latest,chaos")
	requireProblem(t, report.Scenarios[0], "keep at least two")
	requireProblem(t, report.Scenarios[1], "5 faults need a job of 40 steps")
}

func TestBadUsage(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--scenario=kill":                "there are preempt-one, ",
		"--steps=7":                      "at least 8",
		"--set=train.steps=3":            "at least 8",
		"--set=mesh.fsd=2":               "did you mean mesh.fsdp?",
		"--set=mesh.device_memory=1kB":   "the job would fit with",
		"missing.yaml":                   "no such file",
		"--dir=s3://bucket":              "is not supported",
		"--grace=0":                      "must be positive",
		"--workers=2":                    "is for a script",
		"python train.py":                "after --",
		"-- ./no-such-script":            "no such file",
		"--job=a --seed=1":               "does not apply to a live drill",
		"--coordinator=127.0.0.1:1":      "add --job",
		"--junit=no/such/folder/out.xml": "--junit",
	} {
		jobtest.Run(t, 2, append([]string{"drill"}, strings.Fields(args)...)...).Says(want)
	}
}

// children returns the command lines of the processes whose environment holds text.
func children(t *testing.T, text string) []string {
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	if len(files) == 0 {
		t.Skip("listing processes takes Linux's /proc")
	}
	var found []string
	for _, file := range files {
		if environment, _ := os.ReadFile(file); strings.Contains(string(environment), text) {
			command, _ := os.ReadFile(filepath.Join(filepath.Dir(file), "cmdline"))
			found = append(found, string(command))
		}
	}
	return found
}

func TestInterruptLeavesNothing(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			temporary, err := os.MkdirTemp("", "") // t.TempDir is too long for a socket
			if err != nil {
				t.Fatal(err)
			}
			defer os.RemoveAll(temporary)
			// Should the test miss the cluster, the stalled worker keeps the drill waiting.
			cmd := exec.Command("waypost", "drill", patient, "--steps=8", "--set=mesh.workers=2", "--scenario=kill-leader,stall-worker")
			cmd.Env = append(os.Environ(), "TMPDIR="+temporary)
			job := jobtest.StartCommand(t, cmd)
			jobtest.Eventually(t, "a coordinator node and a worker run", func() bool {
				running := children(t, "TMPDIR="+temporary)
				has := func(word string) bool {
					return slices.ContainsFunc(running, func(command string) bool { return strings.Contains(command, "\x00"+word+"\x00") })
				}
				return has("worker") && (has("coordinator") || strings.Contains(job.Stderr(), "stall-worker"))
			})
			jobtest.Signal(t, -job.PID(), signal)
			if signal == syscall.SIGINT {
				job.Exits(1).Says("interrupt")
				requireEmpty(t, temporary)
			}
			jobtest.Eventually(t, "all its processes are gone", func() bool { return len(children(t, "TMPDIR="+temporary)) == 0 })
		})
	}
}
