package coordinatorcmd_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/cmd/cli"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/coordinator/server"
	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/preemption"
)

// These tests run the coordinator, job and secret commands as real processes.

const mainEnv = "WAYPOST_TEST_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(mainEnv) != "" {
		os.Exit(cli.Main(os.Args[1:]))
	}
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// shell runs waypost in a folder of its own, where it finds only this test's embedded coordinators.
type shell struct{ *testing.T }

func newShell(t *testing.T) shell {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("WAYPOST_SCOPE", dir)
	t.Setenv(auth.Env, "")
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	return shell{t}
}

func (s shell) command(line string) *exec.Cmd {
	cmd := exec.CommandContext(s.Context(), must(os.Executable()), strings.Fields(line)...)
	cmd.Env = append(os.Environ(), mainEnv+"=1")
	return cmd
}

func (s shell) run(line string, code int, wants ...string) string {
	s.Helper()
	cmd := s.command(line)
	output, _ := cmd.CombinedOutput()
	for _, want := range append(wants, "") {
		if cmd.ProcessState.ExitCode() != code || !strings.Contains(string(output), want) {
			s.Fatalf("waypost %s: want code %d and %q, got %v:\n%s", line, code, want, cmd.ProcessState, output)
		}
	}
	return string(output)
}

type process struct {
	*exec.Cmd
	lines *bufio.Scanner
}

func (s shell) start(line string) process {
	cmd := s.command(line)
	output := must(cmd.StdoutPipe())
	cmd.Stderr = cmd.Stdout
	must(0, cmd.Start())
	s.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	return process{cmd, bufio.NewScanner(output)}
}

// after waits for a line with the marker, and returns the rest of it.
func (p process) after(marker string) string {
	var seen []string
	for p.lines.Scan() {
		if _, rest, ok := strings.Cut(p.lines.Text(), marker); ok {
			return rest
		}
		seen = append(seen, p.lines.Text())
	}
	panic(fmt.Sprintf("no %q from %v: %q", marker, p.Args, seen))
}

// join starts a one-host job, which puts each sync point at ten times the round's id.
func join(ctx context.Context, options coordinator.Options, name, output string) (*coordinator.Session, <-chan *coordinator.End) {
	client := must(coordinator.New(options))
	session := must(client.Join(ctx, coordinator.JoinOptions{Job: name, Host: "here", Output: output, Lease: time.Hour}))
	g, ended := must(session.Next(ctx)), make(chan *coordinator.End, 1)
	go func() {
		defer client.Close()
		defer session.Close()
		for ctx.Err() == nil {
			view, changed := session.View()
			switch round := view.Round; { // an error shows as a wrong end
			case view.End != nil:
				session.Log("goodbye")
				ended <- view.End
				return
			case round != nil && !round.Decided:
				_ = g.Answer(ctx, round.ID, int64(10*round.ID))
			case round != nil:
				_ = session.Record(ctx, coordinator.Checkpoint{Step: round.Step, URL: fmt.Sprint(output, "/", round.Step), Reason: "request"})
				_ = g.Complete(ctx, round.ID)
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}()
	return session, ended
}

func TestJobsOnThisHost(t *testing.T) {
	s := newShell(t)
	s.run("job status", 1, "no job of yours is running")
	s.run("job ls --json", 0, "[]")
	embedded := func(output string) (string, *coordinator.Session, <-chan *coordinator.End) {
		node := must(server.Embed(server.EmbedOptions{}))
		t.Cleanup(func() { node.Close() })
		session, ended := join(t.Context(), coordinator.Options{Addresses: []string{node.LocalAddress()}}, "gpt2", output)
		return node.LocalAddress(), session, ended
	}
	_, session, preempted := embedded("/first")
	workers := []coordinator.Worker{{Rank: 0, PID: 41}, {Rank: 1, PID: 41}, {Rank: 2, PID: 42}}
	session.SetProgress(coordinator.Progress{Step: 7, Steps: 300, Loss: new(math.NaN()), Workers: workers})
	session.Log("hello")
	logs := s.start("job logs -f --job gpt2")
	logs.after("here: hello")

	watch := s.start("ckpt ls --watch --json --limit 2")
	s.run("job save", 0, "saved step 10 to /first/10")
	watch.after(`"url":"/first/10"`)
	s.run("job status gpt2", 0, "7/300", "0-1 (41), 2 (42)", "step 10", "generation 1 began")
	s.run("job status --json", 0, `"loss":null`, `"step":7`, `"action":"save"`, `"pid":42`)
	s.run("job status --job other", 1, `no job is named "other"`, "gpt2")
	s.run("job status a --job b", 2)

	second, _, cancelled := embedded("/second")
	s.run("job ls", 0, "/first", "/second")
	s.run("ckpt ls /first --job gpt2", 0, "/first/10")
	s.run("ckpt ls /third --watch", 1, "no such job writes to /third")
	s.run("job cancel --job gpt2", 1, "2 jobs match", "--coordinator "+second)
	s.run("job cancel --coordinator "+second, 0)
	s.run("job cancel --coordinator @absent"+second, 1, "has exited")
	if end := <-cancelled; end.Outcome != coordinator.Cancelled {
		t.Errorf("the second job's end is %+v", end)
	}
	s.run("job preempt --job gpt2", 0)
	if end := <-preempted; end.Outcome != coordinator.Preempted || end.Step != 20 {
		t.Errorf("the first job's end is %+v", end)
	}
	logs.after("goodbye")
	watch.after(`"step":20`)
	must(0, errors.Join(logs.Wait(), watch.Wait()))
}

// A job on this host takes its catalog along, so the watcher gets the last commit from storage.
func TestWatchOutlivesItsJob(t *testing.T) {
	s := newShell(t)
	node, out := must(server.Embed(server.EmbedOptions{})), must(filepath.Abs("out"))
	defer node.Close()
	session, _ := join(t.Context(), coordinator.Options{Addresses: []string{node.LocalAddress()}}, "gpt2", out)
	manager := must(checkpoint.NewManager(t.Context(), out, checkpoint.Options{}))
	defer manager.Close()
	state := map[string]any{"rate": 0.5}
	first := must(manager.Save(t.Context(), 1, state, checkpoint.SaveOptions{}))
	must(0, session.Record(t.Context(), coordinator.Checkpoint{Step: 1, URL: first.URL}))
	watch := s.start("ckpt ls out --watch")
	watch.after("step 1 ")
	must(manager.Save(t.Context(), 2, state, checkpoint.SaveOptions{}))
	must(0, node.Close())
	if rest := watch.after("step "); !strings.HasPrefix(rest, "2 ") {
		t.Errorf("the next line is of step %s", rest)
	}
	must(0, watch.Wait())
}

func TestCluster(t *testing.T) {
	s := newShell(t)
	s.run("coordinator start --dir n --listen 127.0.0.1:0", 2, "waypost secret new")
	s.run("secret new secret", 0)
	s.run("secret new secret", 1, "exists")
	t.Setenv(auth.Env, "secret")
	s.run("secret read-only viewer", 0)
	s.run("secret new other", 0)

	nodes, joining := map[string]process{}, ""
	var addresses []string
	for i := range 4 {
		node := s.start(fmt.Sprintf("coordinator start --dir n%d --listen 127.0.0.1:0 --notice-wait 5s %s", i, joining))
		address := node.after("serving at ")
		nodes[address], addresses, joining = node, append(addresses, address), "--join "+address
	}
	at := " --coordinator-timeout 1m --coordinator " + strings.Join(addresses, ",")
	session, ended := join(t.Context(), coordinator.Options{Addresses: addresses, Secret: must(auth.Load(""))}, "gpt2", "/out")

	var status struct {
		Members []struct {
			Address string
			Leader  bool
		}
	}
	must(0, json.Unmarshal([]byte(s.run("coordinator status --json"+at, 0)), &status))
	for _, member := range status.Members {
		if member.Leader {
			must(0, nodes[member.Address].Process.Kill())
			delete(nodes, member.Address)
			s.run("job save"+at, 0, "saved step 10")
			s.run("coordinator status"+at, 0, "unreachable", "leader", "follower")
			s.run("coordinator remove "+member.Address+at, 0)
		}
	}
	s.run("coordinator remove nobody:1"+at, 1, "no member")
	s.run("coordinator snapshot"+at, 0)
	s.run("coordinator backup backup"+at, 0)
	s.run("job ls --secret-file viewer"+at, 0, "gpt2")
	s.run("ckpt ls --secret-file viewer --where step>=10"+at, 0, "gpt2", "/out/10")
	s.run("ckpt ls --json --where step>10"+at, 0, "[]")
	s.run("ckpt ls --sort loss"+at, 2, "only step, age, bytes and reason")
	s.run("job cancel --secret-file viewer"+at, 1, "read-only")
	s.run("job ls --secret-file other"+at, 1, "another secret")

	// The nodes are signalled before their job, and still see its save through.
	for _, node := range nodes {
		must(0, node.Process.Signal(syscall.SIGTERM))
		node.after("stopping")
	}
	must(0, session.Notice(t.Context(), preemption.Notice{Source: "SIGTERM"}))
	if end := <-ended; end.Outcome != coordinator.Preempted || end.Step != 20 {
		t.Errorf("the job's end is %+v", end)
	}
	for _, node := range nodes {
		must(0, node.Wait())
	}

	local := s.start("coordinator local --dir try --port 0")
	t.Setenv(auth.Env, filepath.Join("try", "secret"))
	at = " --coordinator-timeout 1m --coordinator " + local.after("--coordinator ")
	s.run("coordinator restore secret"+at, 1, "not a coordinator's backup")
	s.run("coordinator restore backup"+at, 0)
	s.run("job status gpt2"+at, 0, "restored from a backup", "/out/10")
	must(0, local.Process.Signal(syscall.SIGINT))
	must(0, local.Wait())
}
