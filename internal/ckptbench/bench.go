// Package ckptbench times checkpoints through the public API, between worker processes that meet
// at an embedded coordinator.
package ckptbench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/waypost/waypost/coordinator/server"
	"github.com/waypost/waypost/internal/benchproc"
	"github.com/waypost/waypost/storage"
)

const maxWorkers, maxRepeats = 64, 1000

// Options say what to time.
type Options struct {
	State    string
	Workers  int
	Repeats  int
	Dir      string
	Compress bool
}

// Check reports what is wrong with the options.
func (o Options) Check() error {
	switch {
	case states[o.State] == nil:
		return fmt.Errorf("unknown state %q: use %s", o.State, States)
	case o.Workers < 1 || o.Workers > maxWorkers || o.Repeats < 1 || o.Repeats > maxRepeats:
		return fmt.Errorf("use 1 to %d workers and 1 to %d repeats", maxWorkers, maxRepeats)
	case !storage.IsLocal(o.Dir):
		return fmt.Errorf("%s is not a folder on this machine", o.Dir)
	}
	return nil
}

// Result holds median seconds, each of the slowest worker.
type Result struct {
	Save    float64 `json:"save"`
	Load    float64 `json:"load"`
	Reshard float64 `json:"reshard"`
	// Stall and StallCached are how long two asynchronous saves in a row hold the caller. The manager
	// always reuses its buffer; StallFirst is the first save, which finds it untouched.
	Stall       float64 `json:"stall"`
	StallCached float64 `json:"stall_cached"`
	StallFirst  float64 `json:"stall_first"`
	LoadCold    float64 `json:"load_cold"`
	ReshardCold float64 `json:"reshard_cold"`
	RawWrite    float64 `json:"raw_write"`
	// RawRead is a direct read of what RawWrite wrote, and RawCopy a plain copy of as much in memory.
	RawRead float64 `json:"raw_read"`
	RawCopy float64 `json:"raw_copy"`
	Bytes   int64   `json:"bytes"`
}

// orders reach a worker on its standard input.
type orders struct {
	Options
	Rank        int
	Coordinator string
}

// Run times the cases in a new folder within options.Dir, which it removes. The worker command must
// call Work.
func Run(ctx context.Context, options Options, worker []string) (_ Result, err error) {
	if err := os.MkdirAll(options.Dir, 0o777); err != nil {
		return Result{}, err
	}
	if options.Dir, err = os.MkdirTemp(options.Dir, "waypost-bench-"); err != nil {
		return Result{}, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(options.Dir)) }()
	coordinator, err := server.Embed(server.EmbedOptions{})
	if err != nil {
		return Result{}, err
	}
	defer coordinator.Close()
	results := make([]Result, options.Workers)
	workers, ctx := errgroup.WithContext(ctx)
	for rank := range options.Workers {
		workers.Go(func() error {
			return benchproc.Run(ctx, worker, rank, orders{options, rank, coordinator.LocalAddress()}, &results[rank])
		})
	}
	err = workers.Wait()
	return results[0], err
}

// Work is a worker process's part of Run.
func Work(stdin io.Reader, stdout io.Writer) error {
	return benchproc.Work(stdin, stdout, orders.measure)
}
