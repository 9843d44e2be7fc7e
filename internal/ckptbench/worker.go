package ckptbench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage"
)

// worker is one rank. After its first error it does nothing more.
type worker struct {
	orders
	ctx           context.Context
	group         *coordinator.Generation
	manager       *checkpoint.Manager
	rows, columns *state
	raw           []byte

	step, exchanges int64
	result          Result
	times           map[*float64][]float64
	err             error
}

func (o orders) measure() (Result, error) {
	ctx := context.Background()
	client, err := coordinator.New(coordinator.Options{Addresses: []string{o.Coordinator}})
	if err != nil {
		return Result{}, err
	}
	defer client.Close()
	session, err := client.Join(ctx, coordinator.JoinOptions{
		Job: "bench-checkpoint", Host: fmt.Sprint("worker-", o.Rank), MinHosts: o.Workers, NodeIndex: &o.Rank, Lease: time.Minute,
	})
	if err != nil {
		return Result{}, err
	}
	defer session.Close()
	w := &worker{orders: o, ctx: ctx, times: map[*float64][]float64{}}
	if w.group, err = session.Next(ctx); err != nil {
		return Result{}, err
	}
	mesh := sharding.Mesh{{Name: axis, Size: o.Workers}}
	w.rows, w.columns = newState(states[o.State](), mesh, o.Rank, false), newState(states[o.State](), mesh, o.Rank, true)
	w.raw = storage.AlignedBuffer((w.rows.bytes + storage.Alignment - 1) / storage.Alignment * storage.Alignment)
	if w.manager, err = checkpoint.NewManager(ctx, filepath.Join(o.Dir, "out"), checkpoint.Options{Group: w.group, Mesh: mesh}); err != nil {
		return Result{}, err
	}
	w.discard(w.saveAsync(&w.result.StallFirst))
	for number := range o.Repeats {
		w.round(number)
	}
	for figure, times := range w.times {
		slices.Sort(times)
		*figure = math.Round((times[len(times)/2]+times[(len(times)-1)/2])/2*1e4) / 1e4
	}
	if err := errors.Join(w.err, w.manager.Close()); err != nil {
		return Result{}, err
	}
	// A worker that left before the last had finished would end the generation for it.
	if err := w.group.Finish(ctx, coordinator.Done, w.step); err != nil {
		return Result{}, err
	}
	if _, err := session.Next(ctx); !errors.As(err, new(*coordinator.End)) {
		return Result{}, fmt.Errorf("the benchmark's job did not end: %w", err)
	}
	return w.result, nil
}

func (w *worker) round(number int) {
	var saved checkpoint.Saved
	w.advance()
	w.rows.copyTo(w.raw)
	rawName := filepath.Join(w.Dir, fmt.Sprint("raw-", w.Rank))
	// A disk's speed depends on what it has just done, so the two take turns at going first.
	for turn := range 2 {
		if turn == number%2 {
			w.timed(&w.result.RawWrite, func() error { return writeRaw(rawName, w.raw) })
			continue
		}
		w.timed(&w.result.Save, func() (err error) {
			saved, err = w.manager.Save(w.ctx, w.step, w.rows.tree, checkpoint.SaveOptions{})
			return err
		})
	}
	w.do(func() error { return os.Remove(rawName) })
	w.result.Bytes = saved.Bytes
	w.do(func() error { return evictFolder(saved.URL) })
	w.load(&w.result.LoadCold, w.rows)
	w.load(&w.result.Load, w.rows)
	w.load(&w.result.Reshard, w.columns)
	w.do(func() error { return evictFolder(saved.URL) })
	w.load(&w.result.ReshardCold, w.columns)
	w.discard(saved)
	w.discard(w.saveAsync(&w.result.Stall))
	w.discard(w.saveAsync(&w.result.StallCached))
}

func (w *worker) do(call func() error) {
	if w.err == nil {
		w.err = call()
	}
}

// advance changes every value, so that no save can reuse another's files.
func (w *worker) advance() {
	w.step++
	w.rows.fill(w.step)
}

// slowest returns the largest of the workers' numbers, once all have one.
func (w *worker) slowest(seconds float64) float64 {
	w.do(func() error {
		w.exchanges++
		all, err := w.group.Exchange(w.ctx, fmt.Sprint("bench/", w.exchanges), strconv.AppendFloat(nil, seconds, 'g', -1, 64))
		for _, text := range all {
			var other float64
			err = errors.Join(err, json.Unmarshal(text, &other))
			seconds = max(seconds, other)
		}
		return err
	})
	return seconds
}

func (w *worker) timed(figure *float64, call func() error) {
	w.slowest(0)
	start := time.Now()
	w.do(call)
	w.times[figure] = append(w.times[figure], w.slowest(time.Since(start).Seconds()))
}

func (w *worker) load(figure *float64, into *state) {
	into.clear()
	w.timed(figure, func() error {
		_, err := w.manager.Restore(w.ctx, into.tree, checkpoint.RestoreOptions{})
		return err
	})
	w.do(func() error { return into.check(w.step) })
}

func (w *worker) saveAsync(figure *float64) (saved checkpoint.Saved) {
	var pending *checkpoint.Pending
	w.advance()
	w.timed(figure, func() (err error) {
		pending, err = w.manager.SaveAsync(w.ctx, w.step, w.rows.tree, checkpoint.SaveOptions{})
		return err
	})
	w.do(func() (err error) {
		saved, err = pending.Wait(w.ctx)
		return err
	})
	return saved
}

func (w *worker) discard(saved checkpoint.Saved) {
	if w.Rank == 0 {
		w.do(func() error {
			_, err := checkpoint.Remove(w.ctx, saved.URL)
			return err
		})
	}
}

// writeRaw is the yardstick for a save: as many bytes, from aligned memory to a synced file.
func writeRaw(name string, data []byte) error {
	file, err := createDirect(name, int64(len(data)))
	if err != nil {
		return err
	}
	for chunk := range slices.Chunk(data, 64<<20) {
		if err == nil {
			_, err = file.Write(chunk)
		}
	}
	return errors.Join(err, file.Sync(), file.Close())
}

// evictFolder drops a folder's files from the page cache.
func evictFolder(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		file, openErr := os.Open(filepath.Join(dir, entry.Name()))
		if openErr != nil {
			return openErr
		}
		err = errors.Join(err, evict(file), file.Close())
	}
	return err
}
