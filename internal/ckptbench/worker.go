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
	"github.com/waypost/waypost/storage"
)

// worker is one rank. After its first error it does nothing more.
type worker struct {
	orders
	ctx           context.Context
	group         *coordinator.Generation
	manager       *checkpoint.Manager
	rows, columns *State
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
	w.rows, w.columns = NewState(o.State, o.Workers, o.Rank, false), NewState(o.State, o.Workers, o.Rank, true)
	w.raw = storage.AlignedBuffer((w.rows.bytes + storage.Alignment - 1) / storage.Alignment * storage.Alignment)
	options := checkpoint.Options{Group: w.group, Mesh: Mesh(o.Workers), Compress: o.Compress}
	if w.manager, err = checkpoint.NewManager(ctx, filepath.Join(o.Dir, "out"), options); err != nil {
		return Result{}, err
	}
	w.discard(w.saveAsync(&w.result.StallFirst))
	w.do(func() error { return w.manager.Prepare(ctx, w.rows.Tree) })
	for number := range o.Repeats {
		w.round(number)
	}
	for figure, times := range w.times {
		slices.Sort(times)
		*figure = math.Round((times[len(times)/2]+times[(len(times)-1)/2])/2*1e6) / 1e6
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
	w.timed(&w.result.RawCopy, func() error { w.rows.copyTo(w.raw); return nil })
	rawName := filepath.Join(w.Dir, fmt.Sprint("raw-", w.Rank))
	// A disk's speed depends on what it has just done, so the two take turns at going first.
	for turn := range 2 {
		if turn == number%2 {
			w.timed(&w.result.RawWrite, func() error { return writeRaw(rawName, w.raw) })
			continue
		}
		w.timed(&w.result.Save, func() (err error) {
			saved, err = w.manager.Save(w.ctx, w.step, w.rows.Tree, checkpoint.SaveOptions{})
			return err
		})
	}
	w.timed(&w.result.RawRead, func() error { return readRaw(rawName, w.raw) })
	w.do(func() error { return os.Remove(rawName) })
	w.result.Bytes = saved.Bytes
	w.evict(saved)
	w.load(&w.result.LoadCold, w.rows)
	w.do(func() error { return Cache(saved.URL) })
	w.load(&w.result.Load, w.rows)
	w.load(&w.result.Reshard, w.columns)
	w.evict(saved)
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
	w.rows.Fill(w.step)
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

func (w *worker) load(figure *float64, into *State) {
	into.clear()
	w.timed(figure, func() error {
		_, err := w.manager.Restore(w.ctx, into.Tree, checkpoint.RestoreOptions{})
		return err
	})
	w.do(func() error { return into.Check(w.step) })
}

func (w *worker) saveAsync(figure *float64) (saved checkpoint.Saved) {
	var pending *checkpoint.Pending
	w.advance()
	w.timed(figure, func() (err error) {
		pending, err = w.manager.SaveAsync(w.ctx, w.step, w.rows.Tree, checkpoint.SaveOptions{})
		return err
	})
	w.do(func() (err error) {
		saved, err = pending.Wait(w.ctx)
		return err
	})
	return saved
}

func (w *worker) evict(saved checkpoint.Saved) {
	w.do(func() error { return Evict(saved.URL) })
}

func (w *worker) discard(saved checkpoint.Saved) {
	if w.Rank == 0 {
		w.do(func() error {
			_, err := checkpoint.Remove(w.ctx, saved.URL)
			return err
		})
	}
}
