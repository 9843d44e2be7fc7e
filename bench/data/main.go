// Data measures the loading of training data, with real jobs, and prints one line of JSON.
//
//	go run ./bench/data WAYPOST DIR
//
// DIR must be on a file system with sparse files. It needs Linux.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/waypost/waypost/internal/observe"
	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/storage/gcstest"
)

const (
	hugeFiles, hugeBytes = 1000, 1e9
	delay                = 50 * time.Millisecond
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: data WAYPOST DIR")
	}
	dir := must(os.MkdirTemp(os.Args[2], "data-"))
	defer os.RemoveAll(dir)
	figures := map[string]float64{}

	for i := range hugeFiles {
		file := must(os.Create(filepath.Join(dir, fmt.Sprintf("%04d.txt", i))))
		check(file.Truncate(hugeBytes))
		check(file.Close())
	}
	huge := []string{"--out", filepath.Join(dir, "huge"), "--data", filepath.Join(dir, "*.txt")}
	started, resumed := train(20, huge...), train(20, huge...)
	synthetic := train(20, "--out", filepath.Join(dir, "synthetic"), "--set=data.format=synthetic")
	figures["terabyte_start_s"], figures["terabyte_resume_s"] = started.firstStep, resumed.firstStep
	figures["terabyte_loader_mb"] = max(started.megabytes, resumed.megabytes) - synthetic.megabytes

	bucket := gcstest.New()
	defer bucket.Close()
	check(os.Setenv(gcstest.HostVariable, bucket.Host()))
	store, text := must(storage.Open(context.Background(), bucket.URL("corpus"))), make([]byte, 1<<18)
	for i := range 100 {
		must(rand.NewChaCha8([32]byte{byte(i)}).Read(text))
		check(store.Put(context.Background(), fmt.Sprintf("%03d.txt", i), text))
	}
	bucket.Inject(func(gcstest.Request) gcstest.Fault {
		time.Sleep(delay)
		return gcstest.Pass
	})
	remote := train(300, "--out", filepath.Join(dir, "remote"), "--data", bucket.URL("corpus/*.txt"))
	figures["bucket_start_s"], figures["bucket_wait_percent"] = remote.firstStep, 100*remote.waiting
	check(json.NewEncoder(os.Stdout).Encode(figures))
}

type run struct {
	firstStep float64 // seconds from launch to its end
	megabytes float64 // the sum of each process's peak of resident memory
	waiting   float64 // the share of the steps' time that went into waiting for data
}

// train runs the default job for so many steps, and preempts it.
func train(steps int64, args ...string) (r run) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	await := func(job *observe.Job, kind string, step int64) observe.Event {
		e, _, err := job.Await(ctx, 0, func(e observe.Event) bool { return e.Kind == kind && e.Step >= step })
		if err != nil {
			log.Fatal(err, "\n", job.Stderr())
		}
		return e
	}
	launch := time.Now()
	job := must(observe.Start(exec.CommandContext(ctx, os.Args[1], append([]string{"train", "--json", "--set=train.steps=1e9"}, args...)...)))
	start := await(job, "start", 0)
	r.firstStep = await(job, "step", 0).Seen.Sub(launch).Seconds()
	await(job, "step", start.Step+steps)
	r.megabytes = peak(job.Process().Pid)
	for _, worker := range start.Workers {
		r.megabytes += peak(worker.PID)
	}
	check(job.Process().Signal(syscall.SIGTERM))
	must(job.Wait(ctx))

	var waited, took float64
	for _, step := range job.Events("step") {
		waited, took = waited+step.DataSeconds, took+step.Seconds
	}
	r.waiting = waited / took
	return r
}

func peak(pid int) (megabytes float64) {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))), "VmHWM:")
	must(fmt.Sscan(rest, &megabytes))
	return megabytes * 1024 / 1e6
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
