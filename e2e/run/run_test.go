// Package run_test tries `waypost run` on programs that do not use the client. python/tests has those that do.
package run_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/internal/observe"
)

func TestMain(m *testing.M) { jobtest.Main(m) }

func start(t *testing.T, script string, flags ...string) *jobtest.Job {
	return jobtest.Start(t, slices.Concat([]string{"run", "--json", "--grace=2m"}, flags, []string{"--", "sh", "-c", script})...)
}

// printed returns the workers' lines, sorted.
func printed(jobs ...*jobtest.Job) (lines []string) {
	for _, job := range jobs {
		for _, e := range job.Events("output") {
			lines = append(lines, e.Text)
		}
	}
	slices.Sort(lines)
	return lines
}

func awaitLines(t *testing.T, job *jobtest.Job, n int) {
	jobtest.Eventually(t, "the workers are up", func() bool { return len(job.Events("output")) >= n && len(job.Events("start")) > 0 })
}

func TestEnvironmentOnTwoHosts(t *testing.T) {
	t.Parallel()
	secret, out := filepath.Join(t.TempDir(), "secret"), t.TempDir()
	jobtest.Run(t, 0, "secret", "new", secret)
	master := jobtest.FreeAddress(t)
	var hosts []*jobtest.Job
	for node := range 2 {
		hosts = append(hosts, start(t,
			`echo $RANK $JAX_PROCESS_ID $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $GROUP_RANK $WAYPOST_OUT $MASTER_ADDR:$MASTER_PORT`,
			"--nnodes=2", fmt.Sprint("--nproc_per_node=", node+1), fmt.Sprint("--node_rank=", node),
			[]string{"--master", "--rdzv_endpoint"}[node], master, "--rdzv-backend=c10d", "--rdzv-id=456", "--secret-file", secret, "--out", out))
	}
	got := printed(hosts[0].Exits(0), hosts[1].Exits(0))
	_, port, _ := strings.Cut(got[0], ":")
	var want []string
	for _, place := range []string{"0 0 3 0 1 0", "1 1 3 0 2 1", "2 2 3 1 2 1"} {
		want = append(want, fmt.Sprint(place, " ", out, " 127.0.0.1:", port))
	}
	if !slices.Equal(got, want) || port == "" {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestACrashRestartsAllWorkers(t *testing.T) {
	t.Parallel()
	job := start(t, `case $TORCHELASTIC_RESTART_COUNT$RANK in 00) exec sleep 999;; 01) echo trouble; exit 3;; esac`, "--workers=2").Exits(0)
	if !strings.HasPrefix(job.Stdout(), `{"event":"start"`) {
		t.Error("a worker's output came before the start")
	}
	cause := job.Last("recovering").Cause
	if !strings.HasPrefix(cause, "worker 1") || !strings.Contains(cause, "code 3") || !strings.Contains(cause, "trouble") {
		t.Errorf("the cause is %q", cause)
	}
	if starts := start(t, "exit 1", "--max-restarts=2").Exits(1).Events("start"); len(starts) != 3 {
		t.Errorf("two restarts gave %d starts", len(starts))
	}
}

func TestASuspendedWorkerIsReplaced(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/proc/self/stat"); err != nil {
		t.Skip("only Linux tells of suspended processes")
	}
	job := start(t, `[ $TORCHELASTIC_RESTART_COUNT != 0 ] || kill -STOP $$`, "--heartbeat=3s").Exits(0)
	if cause := job.Last("recovering").Cause; !strings.Contains(cause, "suspended") {
		t.Errorf("the cause is %q", cause)
	}
}

func TestASignalIsForwardedAndSparesChildren(t *testing.T) {
	t.Parallel()
	job := start(t, `trap 'kill -0 $! && echo saved; exit' USR1; sleep 999 & echo ready; wait`, "--workers=2")
	awaitLines(t, job, 2)
	jobtest.Signal(t, -job.PID(), syscall.SIGUSR1)
	job.Await("output", func(e observe.Event) bool { return e.Text == "saved" })
	if got := printed(job.Exits(75)); !slices.Equal(got, []string{"ready", "ready", "saved", "saved"}) {
		t.Errorf("the workers printed %q", got)
	}
}

func TestASignalToOneWorkerStopsAll(t *testing.T) {
	t.Parallel()
	job := start(t, `[ $RANK = 1 ] || trap 'echo saved; exit' TERM; echo ready; while sleep 0.05; do :; done`, "--workers=2")
	awaitLines(t, job, 2)
	jobtest.Signal(t, job.Last("start").Workers[1].PID, syscall.SIGTERM)
	if got := printed(job.Exits(75)); !slices.Contains(got, "saved") {
		t.Errorf("the workers printed %q", got)
	}
}

func TestWorkersThatOutlastTheGraceAreKilled(t *testing.T) {
	t.Parallel()
	job := start(t, `trap '' TERM; echo ready; sleep 999`, "--grace=100ms")
	awaitLines(t, job, 1)
	jobtest.Signal(t, job.PID(), syscall.SIGTERM)
	job.Exits(75).Says("the grace period is over")
}

func TestBadUsage(t *testing.T) {
	t.Parallel()
	jobtest.Run(t, 2, "run").Says("COMMAND is missing")
	jobtest.Run(t, 2, "run", "--workers=0", "true").Says("0 workers")
	jobtest.Run(t, 2, "run", "no-such-script.py").Says("no-such-script.py")
	jobtest.Run(t, 2, "run", "--nproc-per-node=all", "true").Says("want a number, or cpu")
	jobtest.Run(t, 2, "run", "--nnodes=2", "--rdzv-backend=etcd", "true").Says("--coordinator")
	jobtest.Run(t, 2, "run", "--nnodes=2", "--standalone", "true").Says("for one host")
	jobtest.Run(t, 2, "run", "--rdzv_conf", "timeout=900", "true").Says("--start-timeout")
	jobtest.Run(t, 2, "run", "-r", "3", "true").Says("standard output")
}

func TestTorchrunCommandLines(t *testing.T) {
	// This Python's PyTorch sees DEVICES devices.
	folder := t.TempDir()
	python := "#!/bin/sh\nif [ $1 = -c ]; then printf ' %s' $DEVICES; else echo $WORLD_SIZE $ROLE_NAME $*; fi\n"
	jobtest.Write(t, filepath.Join(folder, "python"), python)
	jobtest.Write(t, filepath.Join(folder, "train.py"), "")
	t.Parallel() // only now, since a fork while the files are open would make them too busy to run
	launch := func(variable, line string) *jobtest.Job {
		cmd := exec.Command("waypost", append([]string{"run", "--json"}, strings.Fields(line)...)...)
		cmd.Dir, cmd.Env = folder, append(os.Environ(), "PATH="+folder+":"+os.Getenv("PATH"), "PYTHON_EXEC=", variable)
		return jobtest.StartCommand(t, cmd)
	}
	cores := fmt.Sprint(runtime.NumCPU(), " default train.py")
	for _, c := range []struct{ variable, line, want string }{
		{"DEVICES=3", "--standalone --nnodes=1 --nproc_per_node=gpu train.py --lr 1", "3 default train.py --lr 1"},
		{"DEVICES=3", "--nproc-per-node auto --rdzv-backend=c10d --rdzv-endpoint=localhost:0 -m pkg.train", "3 default -m pkg.train"},
		{"DEVICES=0", "--nproc-per-node auto train.py", cores},
		{"DEVICES=3", "--nproc-per-node cpu --node_rank 0 --master_addr 127.0.0.1 --master_port 29500 train.py", cores},
		{"PET_NPROC_PER_NODE=3", "--role rank --tee 3 --monitor_interval=5 --no-python python train.py", "3 rank train.py"},
	} {
		if got := printed(launch(c.variable, c.line).Exits(0)); len(got) == 0 || got[0] != c.want {
			t.Errorf("%s %s: the workers printed %q, want %q", c.variable, c.line, got, c.want)
		}
	}
	launch("DEVICES=0", "--nproc-per-node gpu train.py").Exits(2).Says("sees no such device")
}
