//go:build slurm

package slurm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/e2e/internal/sandbox"
	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/launch/slurm"
)

func TestSlurm(t *testing.T) {
	startCluster(t)
	for name, test := range map[string]func(*testing.T, string){
		"time limit": timeLimit, "scancel": scancel, "job cancel": jobCancel, "bad job": badJob, "program": program,
		"preemption": preemption, "lost node": lostNode, "own script": ownScript,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, sandbox.Dir(t))
		})
	}
}

var twoNodes = []string{"--nodes=2"}

// timeLimit has slurmctld itself send the warning, which it considers every 30 seconds.
func timeLimit(t *testing.T, dir string) {
	file := jobtest.Write(t, filepath.Join(dir, "job.yaml"), "train: {steps: 1e9}\n")
	const gate = `--setup=[ -z "$SLURM_RESTART_COUNT" ] || until [ -e gate ]; do sleep 0.1; done`
	b := submit(t, dir, []string{"--nodes=1:2", "--warning=10m", "--sbatch-arg=--time=60", gate},
		append(sandbox.Endless("run", "timeouts.heartbeat=5m"), "job.yaml"))
	b.steps("step", 3)
	// The wait costs no training, since a worker is stopped until the SIGCONT that precedes the warning.
	worker, _ := strconv.Atoi(regexp.MustCompile(`"pid":(\d+)`).FindStringSubmatch(b.log())[1])
	jobtest.Signal(t, worker, syscall.SIGSTOP)
	sandbox.Run(t, "scontrol", "update", "job", b.id, "TimeLimit=10")
	stopped := b.steps("preempted", 1)[0]
	sandbox.Poll(t, "the job is requeued", func() bool { return strings.Contains(sandbox.Run(t, "scontrol", "show", "job", b.id), "Restarts=1") })
	sandbox.Run(t, "scontrol", "update", "job", b.id, "TimeLimit=60")
	last := stopped + 10
	jobtest.Write(t, file, fmt.Sprintf("train: {steps: %d}\n", last))
	jobtest.Write(t, filepath.Join(dir, "gate"), "")

	b.Exits(0)
	b.shows("JobState=COMPLETED", "Restarts=1", "NumNodes=2")
	if starts := b.steps("start", 2); starts[1] != stopped || !strings.Contains(b.log(), `"source":"SIGUSR1`) {
		t.Errorf("want SIGUSR1, and a start at step %d; got starts at %v", stopped, starts)
	}
	jobtest.Undisturbed(t, filepath.Join(dir, "run"), last)
}

func preemption(t *testing.T, dir string) {
	b := submit(t, dir, []string{"--sbatch-arg=--partition=spot"}, jobtest.Tiny("preempted"))
	b.steps("step", 3)
	sandbox.Run(t, "sbatch", "--partition=urgent", "--chdir", dir, "--wrap=true")
	if stopped, starts := b.steps("preempted", 1)[0], b.steps("start", 2); starts[1] != stopped {
		t.Errorf("the job stopped at step %d, and started at %v", stopped, starts)
	}
	jobtest.Run(t, 0, "job", "cancel", "preempted")
	b.Exits(1)
	b.shows("Restarts=1")
}

func lostNode(t *testing.T, dir string) {
	b := submit(t, dir, []string{"--nodes=1:2", "--sbatch-arg=--partition=fragile"}, jobtest.Tiny("shrunk", "checkpoint.every=3"))
	b.steps("checkpoint", 1)
	b.shows("NumNodes=2")
	sandbox.Run(t, "scontrol", "update", "NodeName=n4", "State=DOWN", "Reason=test")
	if starts := b.steps("start", 2); starts[1] < 3 {
		t.Errorf("the job started at %v", starts)
	}
	b.shows("NodeList=n5", "Restarts=1")
	jobtest.Run(t, 0, "job", "cancel", "shrunk")
	b.Exits(1)
	jobtest.Undisturbed(t, filepath.Join(dir, "shrunk"), b.steps("cancelled", 1)[0])
}

// ownScript runs the manual's batch script, cut down to this cluster.
func ownScript(t *testing.T, dir string) {
	script := sandbox.Run(t, "sed", "-n", "/^#!.bin.bash/,/^exit/p", "../../docs/slurm.md")
	script = strings.NewReplacer("--nodes=4", "--nodes=2", " --gpus-per-node=8 --exclusive", "", "--workers 8", "--workers 1 --master 10.78.0.1",
		"python train.py", `sh -c '[ "$SLURM_RESTART_COUNT" ] || { echo waiting; exec sleep 1000; }'`).Replace(script)
	jobtest.Run(t, 0, "secret", "new", filepath.Join(os.Getenv("HOME"), "job.secret"))
	b := &batch{t: t, dir: dir, id: sandbox.Run(t, "sbatch", "--parsable", "--chdir", dir, jobtest.Write(t, filepath.Join(dir, "job.sh"), script))}
	sandbox.Poll(t, "both workers run", func() bool { return strings.Count(b.log(), "waiting\n") == 2 })
	sandbox.Run(t, "scancel", "--signal=USR1", b.id)
	if _, code, err := slurm.Wait(t.Context(), b.id); code != 0 || err != nil {
		t.Errorf("got code %d and %v:\n%s", code, err, b.log())
	}
	b.shows("Restarts=1")
}

func scancel(t *testing.T, dir string) {
	b := submit(t, dir, twoNodes, jobtest.Tiny("scancelled"))
	b.steps("step", 3)
	sandbox.Run(t, "scancel", b.id)
	b.Exits(1).Says("CANCELLED")
	b.shows("JobState=CANCELLED", "Restarts=0")
	jobtest.Undisturbed(t, filepath.Join(dir, "scancelled"), b.steps("preempted", 1)[0])
}

func jobCancel(t *testing.T, dir string) {
	b := submit(t, dir, twoNodes, jobtest.Tiny("cancelled"))
	b.steps("step", 3)
	jobtest.Run(t, 0, "job", "cancel", "cancelled")
	b.Exits(1)
	b.steps("cancelled", 1)
	b.shows("JobState=FAILED", "Restarts=0", "ExitCode=1:0")
}

func badJob(t *testing.T, dir string) {
	b := submit(t, dir, nil, []string{"train", "--data", "absent.txt", "--out", "bad"})
	b.Exits(2)
	b.shows("Restarts=0")
	jobtest.Run(t, 1, "launch", "slurm", "--sbatch-arg=--partition=absent", "--", "train", "--out", "bad", "--set", "data.format=synthetic").Says("invalid partition")
}

func program(t *testing.T, dir string) {
	const comment = `it's "a" #1 \ $HOME`
	jobtest.Write(t, filepath.Join(dir, "main.sh"), "#!/bin/sh\necho $GREETING from $RANK of $WORLD_SIZE\nexec \"$@\"\n")
	b := submit(t, dir, append([]string{"--setup=export GREETING=hello", "--sbatch-arg=-p other", "--sbatch-arg=--comment=" + comment, "--sbatch-arg=--cpus-per-task=2"}, twoNodes...),
		append([]string{"run", "--workers", "1", "--", "./main.sh"}, jobtest.RecordArgs("args")...))
	b.Exits(0)
	b.shows("Partition=other", "Comment="+comment, "CPUs/Task=2")
	if !strings.Contains(b.log(), "hello from 1 of 2") {
		t.Error("the second worker did not greet")
	}
	jobtest.WantArgs(t, filepath.Join(dir, "args"))
}
