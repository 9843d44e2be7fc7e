// Recovery times waypost's recovery from a killed worker beside torchrun's, on the model of
// bench/peers/recovery.py, and measures what being ready for it costs. It prints one JSON line for
// each measurement, and exits with 1 if a target is missed. It needs Linux.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/waypost/waypost/internal/observe"
)

const (
	killAfter = 15 // the step, as in the peer
	patience  = 5 * time.Minute
)

var (
	waypost  = flag.String("waypost", "bin/waypost", "the binary")
	torchrun = flag.String("torchrun", "torchrun", "the peer's launcher")
	peer     = flag.String("peer", "bench/peers/recovery.py", "the peer's script")
	runs     = flag.Int("runs", 5, "how often to repeat each measurement")
)

// A result is one line of output.
type result map[string]any

func main() {
	flag.Parse()
	measurements := map[string]func(context.Context, string) (result, error){"recovery": recovery, "notice": notice, "readiness": readiness}
	names := flag.Args()
	if len(names) == 0 {
		names = []string{"recovery", "notice", "readiness"}
	}
	met := true
	for _, name := range names {
		if measurements[name] == nil {
			log.Fatalf("no measurement is named %q; there are recovery, notice and readiness", name)
		}
		r, err := measure(measurements[name])
		if err != nil {
			log.Fatalf("%s: %v", name, err)
		}
		r["name"], met = name, met && r["target_met"] == true
		_ = json.NewEncoder(os.Stdout).Encode(r)
	}
	if !met {
		os.Exit(1)
	}
}

func measure(run func(context.Context, string) (result, error)) (result, error) {
	dir, err := os.MkdirTemp("", "waypost-bench-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return run(ctx, dir)
}

// A job is `waypost train` on the default model, which is the peer's, with two workers.
type job struct {
	*observe.Job
	ctx  context.Context
	next int
	err  error // of the first wait that failed
}

func train(ctx context.Context, out string, every int) (*job, error) {
	observed, err := observe.Start(exec.CommandContext(ctx, *waypost, "train", "--json", "--out", out,
		"--set=data.format=synthetic", "--set=train.steps=100000", "--set=mesh.workers=2", fmt.Sprint("--set=checkpoint.every=", every)))
	return &job{Job: observed, ctx: ctx}, err
}

// await returns the next event of a kind at step or later.
func (j *job) await(kind string, step int64) (e observe.Event) {
	if j.err == nil {
		e, j.next, j.err = j.Await(j.ctx, j.next, func(e observe.Event) bool { return e.Kind == kind && e.Step >= step })
	}
	return e
}

// signal signals the second worker of a start event, and returns when it did.
func (j *job) signal(start observe.Event, signal syscall.Signal) time.Time {
	now := time.Now()
	if j.err == nil {
		j.err = syscall.Kill(start.Workers[1].PID, signal)
	}
	return now
}

func (j *job) stop() error {
	_ = j.Process().Kill()
	if _, err := j.Wait(j.ctx); j.err == nil {
		return err
	}
	return fmt.Errorf("%w\n%s", j.err, j.Stderr())
}

// recovery runs both sides in turn, and gives the medians from the kill to the end of the next new step.
func recovery(ctx context.Context, dir string) (result, error) {
	var ours, theirs []float64
	var lost int64
	for i := range *runs {
		j, err := train(ctx, filepath.Join(dir, fmt.Sprint("waypost", i)), 10)
		if err != nil {
			return nil, err
		}
		start := j.await("start", 0)
		j.await("step", killAfter)
		killed := j.signal(start, syscall.SIGKILL)
		lost += max(0, killAfter-j.await("start", 0).Step)
		ours = append(ours, j.await("step", killAfter+1).Seen.Sub(killed).Seconds())
		if err := j.stop(); err != nil {
			return nil, err
		}
		seconds, err := runPeer(ctx, dir)
		if err != nil {
			return nil, err
		}
		theirs = append(theirs, seconds)
	}
	ratio := median(theirs) / median(ours)
	return result{
		"caught_up": median(ours), "torchrun_caught_up": median(theirs), "ratio": ratio, "steps_lost": lost,
		"target_met": ratio >= 10 && lost == 0,
	}, nil
}

func runPeer(ctx context.Context, dir string) (float64, error) {
	dir, err := os.MkdirTemp(dir, "")
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, *torchrun, "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29617", "--max-restarts=1", *peer, dir)
	cmd.Env = append(os.Environ(), "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo")
	run, err := observe.Start(cmd)
	if err != nil {
		return 0, err
	}
	var line struct {
		CaughtUp float64 `json:"caught_up"`
	}
	if _, _, err := run.Await(ctx, 0, func(e observe.Event) bool { return json.Unmarshal([]byte(e.Line), &line) == nil }); err != nil {
		return 0, fmt.Errorf("torchrun: %w\n%s", err, run.Stderr())
	}
	_, err = run.Wait(ctx)
	return line.CaughtUp, err
}

// notice signals a worker at moments spread over a step. It gives the worst time to the commit, less
// the write, in steps.
func notice(ctx context.Context, dir string) (result, error) {
	var toCommit, writes, inSteps []float64
	moments := 2 * *runs
	for i := range moments {
		j, err := train(ctx, filepath.Join(dir, fmt.Sprint(i)), 0)
		if err != nil {
			return nil, err
		}
		start := j.await("start", 0)
		time.Sleep(time.Duration(j.await("step", 5).Seconds * 1e9 * float64(i) / float64(moments)))
		noticed := j.signal(start, syscall.SIGTERM)
		commit := j.await("checkpoint", 0)
		if err := j.stop(); err != nil {
			return nil, err
		}
		took := commit.Seen.Sub(noticed).Seconds()
		toCommit, writes = append(toCommit, took), append(writes, commit.Seconds)
		inSteps = append(inSteps, (took-commit.Seconds)/j.stepTime())
	}
	return result{
		"notice_to_commit": median(toCommit), "write": median(writes), "worst_steps_before_write": slices.Max(inSteps),
		"target_met": slices.Max(inSteps) <= 2,
	}, nil
}

func (j *job) stepTime() float64 {
	var seconds []float64
	for _, step := range j.Events("step") {
		seconds = append(seconds, step.Seconds)
	}
	return median(seconds)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
