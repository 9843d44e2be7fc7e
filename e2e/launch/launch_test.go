// Package launch_test runs `waypost launch` with stand-ins for ssh, gcloud and Slurm's commands.
package launch_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/internal/jobtest"
)

func TestMain(m *testing.M) { jobtest.Main(m) }

// The stand-in for ssh runs its command here, in a home of the host's own.
var standIns = map[string]string{
	"ssh": `while [ "${1#-}" != "$1" ]; do [ "$1" = -G ] && exec echo "hostname $2.example"; shift; done
		export HOME="$SITE/hosts/$1"; mkdir -p "$HOME"; cd; exec sh -c "$2"`,
	"gcloud":   `echo "$@" >"$SITE/gcloud"; cat "$SITE/tpu.json"`,
	"srun":     `printf '%s\0' "$@" >"$SITE/srun"; exit "$CODE"`,
	"scontrol": `if [ "$1" = requeue ]; then touch "$SITE/requeued"; else echo n1; fi`,
	"sinfo":    `echo 10.0.0.1`,
	"squeue":   `echo "$STATE"`,
}

// newSite makes a home with the stand-ins first on the PATH, and moves to a project in it.
func newSite(t *testing.T) string {
	site, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	for name, script := range standIns {
		jobtest.Write(t, filepath.Join(site, "bin", name), "#!/bin/sh\n"+script+"\n")
	}
	t.Setenv("PATH", filepath.Join(site, "bin")+":"+os.Getenv("PATH"))
	for name, value := range map[string]string{"SITE": site, "HOME": site, "SHELL": "sh", auth.Env: ""} {
		t.Setenv(name, value)
	}
	t.Chdir(filepath.Dir(jobtest.Write(t, filepath.Join(site, "project", "job.yaml"), "data: {files: [../book.txt]}\n")))
	jobtest.Write(t, filepath.Join(site, "book.txt"), strings.Repeat("It was a dark and stormy night. ", 99))
	return site
}

func launch(t *testing.T, code int, flags string, job ...string) *jobtest.Job {
	t.Helper()
	return jobtest.Run(t, code, slices.Concat(strings.Fields("launch "+flags), job)...)
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in\n%s", want, text)
		}
	}
}

func TestSSHRunsStopsAndResumes(t *testing.T) {
	site := newSite(t)
	text := []string{"data.format=text", "model.vocab=256"}
	job := jobtest.Start(t, slices.Concat(strings.Fields("launch ssh --hosts a --"), jobtest.Tiny("run", text...), []string{"job.yaml"})...)
	job.Await("step")
	jobtest.Signal(t, -job.PID(), syscall.SIGINT)
	last := job.Exits(75).Last("preempted").Step + 2
	launch(t, 0, "ssh --hosts a --", append(jobtest.Tiny("run", append(text, fmt.Sprint("train.steps=", last))...), "job.yaml")...)
	jobtest.Undisturbed(t, "run", last, append(text, "--data=../book.txt")...)
	if _, err := os.Readlink(filepath.Join(site, "hosts/a/.waypost/jobs/run/files", site, "book.txt")); err != nil {
		t.Errorf("a file that the host shares was copied: %v", err)
	}
	launch(t, 0, "ssh --hosts a --", jobtest.Tiny("tuned", "model.init=run@"+fmt.Sprint(last), "model.vocab=256", "train.steps=1")...)
	launch(t, 2, "ssh --hosts a -- train --out other --data absent.txt").Says("[a] waypost: ", "absent.txt")
	launch(t, 1, "ssh --hosts a --setup absent-command -- train --out other job.yaml").Says("absent-command")
	launch(t, 1, "ssh --hosts a --dir /dev/null/x -- train --out other job.yaml").Says("a: copy the binary")
}

func TestExec(t *testing.T) {
	newSite(t)
	job := launch(t, 1, "ssh --hosts a,b --json --exec", `echo "it's ${HOME##*/}"; [ "${HOME##*/}" = a ] || exit 7`)
	contains(t, job.Says("[a] it's a", "[b] it's b", "failed on 1 of 2").Stdout(), `"host":"a","code":0`, `"host":"b","code":7`)
}

func TestHostsOfATPU(t *testing.T) {
	site := newSite(t)
	describe := func(state string) {
		jobtest.Write(t, filepath.Join(site, "tpu.json"), `{"state": "`+state+`", "networkEndpoints": [
			{"ipAddress": "10.0.0.2", "port": 8470, "accessConfig": {"externalIp": "192.0.2.2"}}, {"ipAddress": "10.0.0.3", "accessConfig": {}}]}`)
	}
	describe("READY")
	key := jobtest.Write(t, filepath.Join(site, ".ssh", "google_compute_engine"), "")
	const line = "ssh --tpu pod --zone z --project p --dry-run "
	contains(t, launch(t, 0, line+"-- train job.yaml --out gs://b/run").Stdout(),
		"ssh -i "+key, " 192.0.2.2 'exec", " 10.0.0.3 'exec", "--master=10.0.0.2:29620 --node-rank=1 --advertise=10.0.0.3")
	contains(t, launch(t, 0, line+"--internal-ip --exec true").Stdout(), " 10.0.0.2 'exec")
	asked, _ := os.ReadFile(filepath.Join(site, "gcloud"))
	contains(t, string(asked), "compute tpus tpu-vm describe pod --format=json --zone=z --project=p")
	describe("PREEMPTED")
	launch(t, 1, line+"--exec true").Says("the TPU pod is PREEMPTED")
}

func TestDryRunsChangeNothingAndShowNoSecret(t *testing.T) {
	site := newSite(t)
	for flags, wants := range map[string][]string{
		"ssh --hosts a,b,c":                 {"--data=./../book.txt", "--coordinator=a.example:29620,b.example:29620,c.example:29620", "--node-rank=2 -- ./job.yaml"},
		"slurm":                             {"#SBATCH --nodes=2-3", "--data=" + site + "/book.txt"},
		"k8s --image i --volume claim:/mnt": {"stormy night", `"--data=/waypost/files` + site + `/book.txt"`, "completions: 3", "type: kubernetes.io/service-account-token"},
	} {
		const job = " --dry-run -- train job.yaml --out /mnt/run --nodes 2:3"
		contains(t, launch(t, 0, flags+job).Stdout(), wants...)
		const secret = "0123456789abcdefgh"
		printed := launch(t, 0, flags+job, "--secret-file", jobtest.Write(t, filepath.Join(site, "secret"), secret)).Stdout()
		if strings.Contains(printed, secret) || strings.Contains(printed, "MDEyMzQ1Njc4OWFi") {
			t.Errorf("the secret is in\n%s", printed)
		}
		if strings.HasPrefix(flags, "k8s") {
			contains(t, printed, "create secret generic run-secret --from-file=secret="+site+"/secret")
		}
	}
	for _, name := range []string{"hosts", ".waypost"} {
		if _, err := os.Stat(filepath.Join(site, name)); err == nil {
			t.Errorf("a dry run made %s", name)
		}
	}
}

func TestBatchScriptRequeuesOnlyAPreemptedJob(t *testing.T) {
	site := newSite(t)
	script := launch(t, 0, "slurm --dry-run -- run --workers 1 --", append([]string{"program"}, jobtest.Awkward...)...).Stdout()
	for _, test := range []struct {
		code     int
		state    string
		requeued bool
	}{{0, "RUNNING", false}, {1, "RUNNING", false}, {2, "RUNNING", false}, {75, "COMPLETING", false}, {75, "RUNNING", true}} {
		cmd := exec.Command("bash", "-c", script)
		cmd.Env = append(os.Environ(), fmt.Sprint("CODE=", test.code), "STATE="+test.state, "SLURM_JOB_NUM_NODES=2")
		code := jobtest.StartCommand(t, cmd).Wait()
		if _, err := os.Stat(filepath.Join(site, "requeued")); code != test.code || (err == nil) != test.requeued {
			t.Errorf("%+v: got code %d, and for the requeue %v", test, code, err)
		}
	}
	args, _ := os.ReadFile(filepath.Join(site, "srun"))
	contains(t, string(args), "\x00--nodes=2\x00--master=10.0.0.1\x00", "\x00--\x00program\x00"+strings.Join(jobtest.Awkward, "\x00")+"\x00")
}

func TestMistakesAreFoundBeforeAnyHostIsTouched(t *testing.T) {
	site := newSite(t)
	jobtest.Write(t, "big.txt", strings.Repeat("x", 2<<20))
	for line, want := range map[string]string{
		"ssh -- train job.yaml --out o":                                 "hosts host-file tpu",
		"ssh --hosts a":                                                 "then `train ...` or `run ...`",
		"ssh --hosts a -- ckpt ls o":                                    "then `train ...` or `run ...`",
		"ssh --hosts a -- run":                                          "COMMAND is missing",
		"ssh --hosts a -- train job.yaml":                               `"out" not set`,
		"ssh --hosts a -- train job.yaml --out s3://b":                  "gs://bucket/prefix",
		"ssh --hosts a -- train job.yaml --out o --set train.step=1":    "did you mean train.steps",
		"ssh --hosts a -- train job.yaml --out o --node-rank 1":         "sets --node-rank itself",
		"ssh --hosts a,b -- train job.yaml --out o --nodes 3":           "there are 2 hosts",
		"ssh --hosts a --file absent -- train job.yaml --out o":         "absent",
		"slurm --dry-run --nodes 2 -- train job.yaml --out o --nodes 3": "give it once",
		"slurm --dry-run -- train job.yaml --out o --start-over":        "after each preemption",
		"slurm --dry-run --sbatch-arg gpu -- train job.yaml --out o":    "want one option",
		"slurm --dry-run -- train job.yaml --out o --coordinator c:1":   "that cluster's secret",
		"k8s --dry-run -- train job.yaml --out gs://b/o":                "--image is missing",
		"k8s --dry-run --image i -- train job.yaml --out o":             "not on a persistent volume",
		"k8s --dry-run --image i -- train --data big.txt --out gs://b":  "that a ConfigMap holds",
	} {
		launch(t, 2, line).Says(want)
	}
	if _, err := os.Stat(filepath.Join(site, "hosts")); err == nil {
		t.Error("a host was logged in to")
	}
}
