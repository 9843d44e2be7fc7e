//go:build ssh

package ssh_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/e2e/internal/sandbox"
	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/internal/netnstest"
	"github.com/waypost/waypost/internal/observe"
)

func onHosts(n int) func(observe.Event) bool {
	return func(e observe.Event) bool { return e.Hosts == n }
}

// latest returns the step of the output's last checkpoint.
func latest(t *testing.T, out string) int64 {
	t.Helper()
	var list []struct{ Step int64 }
	if err := json.Unmarshal([]byte(jobtest.Run(t, 0, "ckpt", "ls", "--json", out).Stdout()), &list); err != nil || len(list) == 0 {
		t.Fatalf("%s has no checkpoint (%v)", out, err)
	}
	return list[len(list)-1].Step
}

func TestLosesTheFirstHostAndFinishes(t *testing.T) {
	p := newPod(t, 3, nil)
	const steps = 600
	book := jobtest.Write(t, filepath.Join(p.project, "my data", "book.txt"), strings.Repeat("It was a dark and stormy night. ", 99))
	held := jobtest.Write(t, filepath.Join(p.project, `held "out", é\[1].txt`), strings.Repeat("The rain fell in torrents. ", 9))
	jobtest.Write(t, filepath.Join(p.project, "jobs", "job.yaml"), fmt.Sprintf("data: {files: [../my data/book.txt]}\nvalidation: {files: [%q], samples: 2}\n", held))
	job := p.launch("--hosts a,b,c --timeout 20s", append(jobtest.Tiny(p.out(), "--nodes=2:3", "data.format=text", "model.vocab=256",
		"mesh.data=3", "checkpoint.every=5", "timeouts.heartbeat=8s", fmt.Sprint("train.steps=", steps)), "jobs/job.yaml")...)
	job.Await("start", onHosts(3))
	job.Await("checkpoint")

	secret := sandbox.Run(t, "cat", p.secretFile())
	seen := strings.Join(p.running(append(p.hosts[:3:3], p.laptop)...), "\n")
	p.hosts[0].Run("ip", "link", "set", "eth0", "down")
	p.hosts[0].Kill()
	job.Await("start", onHosts(2))
	job.Exits(0).Says("lost a: ")

	if !strings.Contains(seen, "--node-rank=2") || strings.Contains(seen+job.Stdout()+job.Stderr(), secret) {
		t.Errorf("want the agents' arguments, and no secret in them or in the output:\n%s", seen)
	}
	if left := p.running(p.hosts...); left != nil {
		t.Errorf("still running: %q", left)
	}
	jobtest.Undisturbed(t, p.out(), steps, "data.format=text", "model.vocab=256", "--data="+book)
}

func TestEachFaultHasItsOwnMessage(t *testing.T) {
	p := newPod(t, 6, map[int]string{3: "setarch linux32"})
	p.hosts[1].Kill()
	sandbox.Run(t, "cp", p.path("stranger.pub"), p.path("c", "authorized"))
	sandbox.Run(t, "sed", "-i", "/^"+p.hosts[4].IP+" /d", p.path("known"))
	p.hosts[5].Run("ip", "link", "set", "eth0", "down")
	job := p.launch("--hosts a,b,c,d,e,f", jobtest.Tiny(p.out())...).Exits(1).Says(
		"nothing was started; 5 of 6 hosts failed", "b: it is unreachable", "Connection refused", "c: it refused your key",
		"d: it is linux/", "pass --binary", "e: its host key is unknown", "f: it is unreachable")
	if _, err := os.Stat(p.path("a", ".waypost")); err == nil || strings.Contains(job.Stderr(), " a: ") {
		t.Error("the sound host was changed, or blamed")
	}

	report := p.launch("--hosts a,b --exec hostname").Exits(1).Stdout()
	if !regexp.MustCompile(`(?s)\[a\] [^\n]*a\n.*\na .* ok\nb .* it is unreachable`).MatchString(report) {
		t.Errorf("--exec printed:\n%s", report)
	}
	p.launch("--hosts a,b", jobtest.Tiny(p.out(), "--nodes=1:2", "train.steps=2")...).Exits(0).Says("going on with the other hosts")
}

func TestCtrlCSavesAndTheSameCommandResumes(t *testing.T) {
	p := newPod(t, 3, nil)
	job := p.launch("--hosts a,b,c", jobtest.Tiny(p.out(), "mesh.data=3")...)
	job.Await("step", jobtest.From(3))
	p.launch("--hosts a,b,c", jobtest.Tiny(p.out(), "mesh.data=3")...).Exits(1).Says("a: port 29620 is in use")
	jobtest.Signal(t, -job.PID(), syscall.SIGINT)
	step := job.Exits(75).Last("preempted").Step
	if left := p.running(p.hosts...); left != nil || latest(t, p.out()) != step {
		t.Errorf("want a checkpoint of step %d and nothing running, not %q", step, left)
	}

	// The first host to refuse ends the launch, and that may be either.
	p.launch("--hosts a,b", jobtest.Tiny(p.out(), "train.seed=1")...).Exits(2).Says("] waypost: cannot resume")
	p.launch("--hosts a=10.77.0.99,b", jobtest.Tiny(p.out())...).Exits(1).Says("b: it cannot reach the coordinator at 10.77.0.99:29620")
	resumed := p.launch("--hosts c,b", jobtest.Tiny(p.out(), fmt.Sprint("train.steps=", step+5))...).Exits(0)
	if line := resumed.Last("start").Line; !strings.Contains(line, fmt.Sprintf(`"step":%d,`, step)) || !strings.Contains(line, `"host":"`) {
		t.Errorf("the job resumed with %s", line)
	}
	jobtest.Undisturbed(t, p.out(), step+5)
}

func TestNothingOutlivesTheLauncher(t *testing.T) {
	for name, test := range map[string]struct {
		nodes string
		lose  func(*pod, *jobtest.Job)
	}{
		"killed":  {"2:3", func(p *pod, job *jobtest.Job) { jobtest.Signal(p.t, job.PID(), syscall.SIGKILL) }},
		"offline": {"3", func(p *pod, _ *jobtest.Job) { p.laptop.Run("ip", "link", "set", "eth0", "down") }},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t, 3, nil)
			job := p.launch("--hosts a,b,c --timeout 10s --nodes "+test.nodes, jobtest.Tiny(p.out(), "mesh.data=3")...)
			step := job.Await("step", jobtest.From(3)).Step
			test.lose(p, job)
			p.awaitIdle(append(p.hosts[:3:3], p.laptop)...)
			if saved := latest(t, p.out()); saved < step {
				t.Errorf("the hosts saved step %d, after step %d", saved, step)
			}
		})
	}
}

func TestAJobThatNeedsALostHostFails(t *testing.T) {
	p := newPod(t, 2, nil)
	job := p.launch("--hosts a,b", jobtest.Tiny(p.out(), "timeouts.heartbeat=8s")...)
	job.Await("step", jobtest.From(3))
	p.hosts[1].Kill()
	job.Exits(1).Says("the job ended after losing b")
	p.awaitIdle(p.hosts...)
}

func TestDetachedJobOutlivesTheLaptop(t *testing.T) {
	p := newPod(t, 3, nil)
	args := slices.DeleteFunc(jobtest.Tiny(p.out(), "--nodes=2:3", "mesh.data=3"), func(arg string) bool { return arg == "--json" })
	hint := p.launch("--hosts a,b,c --detach", args...).Exits(0).Stderr()
	if left := p.running(p.laptop); left != nil {
		t.Errorf("still running on the laptop: %q", left)
	}
	jobtest.Eventually(t, "the connections have gone", func() bool {
		return !slices.ContainsFunc(p.hosts, func(h *netnstest.Host) bool {
			return strings.Contains(h.Run("ss", "-Htn", "state", "established"), p.laptop.IP)
		})
	})
	_, flags, _ := strings.Cut(hint, "preempt|cancel ")
	flags, _, _ = strings.Cut(flags, "\n")
	p.waypost(strings.Fields("job save " + flags)...).Exits(0)
	p.waypost(strings.Fields("job cancel " + flags)...).Exits(0)
	p.awaitIdle(p.hosts...)
	sandbox.Run(t, "grep", "-w", "cancelled", p.path("b", ".waypost", "jobs", "run", "host-1.log"))
	jobtest.Undisturbed(t, p.out(), latest(t, p.out()))
}

func TestProgramGetsItsFilesAndArguments(t *testing.T) {
	p := newPod(t, 2, nil)
	record := filepath.Join(p.shared, "args")
	jobtest.Write(t, filepath.Join(p.project, "src", "env.sh"), "export GREETING=hello\n")
	jobtest.Write(t, filepath.Join(p.project, "main.sh"), "#!/bin/sh\necho $GREETING from $RANK of $WORLD_SIZE\nexec \"$@\"\n")
	job := p.waypost(append([]string{"launch", "ssh", "--ssh-arg=-F" + p.path("config"), "--hosts=a,b", "--file=src", "--setup=source src/env.sh; sleep 1000 &",
		"--", "run", "--workers", "1", "--", "./main.sh"}, jobtest.RecordArgs(record)...)...).Exits(0)
	if output := job.Stdout() + job.Stderr(); !regexp.MustCompile(`\[b\] .*hello from 1 of 2`).MatchString(output) {
		t.Errorf("the output is\n%s", output)
	}
	jobtest.WantArgs(t, record)

	sleeping := p.waypost("launch", "ssh", "--ssh-arg=-F"+p.path("config"), "--hosts=a,b", "--exec=echo asleep; sleep 1000")
	jobtest.Eventually(t, "both sleep", func() bool { return strings.Count(sleeping.Stdout(), "asleep") == 2 })
	jobtest.Signal(t, -sleeping.PID(), syscall.SIGINT)
	sleeping.Exits(1)
	p.awaitIdle(p.hosts...)
}
