package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/storage/gcstest"
)

const delay = 50 * time.Millisecond

// delayed times an operation while each request to the bucket takes the delay, and counts them.
func (s *sweep) delayed(do func()) string {
	s.bucket.Inject(func(gcstest.Request) gcstest.Fault {
		time.Sleep(delay)
		return gcstest.Pass
	})
	defer s.bucket.Inject(nil)
	seconds := timed(do)
	return fmt.Sprintf("%.3g (%d)", seconds, s.bucket.Count())
}

func (s *sweep) remote() {
	heading("The bucket emulator with 50 ms of delay, seconds (requests)", "State", "Open", "Save", "Save and delete one",
		"Restore", "ls", "verify", "diff", "export", "cp to disk")
	for _, state := range []string{"tiny", "many", "swarm", "odd"} {
		out, local, j := s.bucket.URL(state), filepath.Join(s.dir, "local"), newJob(state)
		command := func(args ...string) string { return s.delayed(func() { s.ckpt(args...) }) }
		var m *checkpoint.Manager
		opening := s.delayed(func() { m = open(out, checkpoint.Keep{Last: 1}) })
		j.fill(1)
		first := s.delayed(func() { j.save(m, 1) })
		j.fill(2)
		row(state, opening, first, s.delayed(func() { j.save(m, 2) }), s.delayed(func() { j.restore(m) }),
			command("ls", out), command("verify", out), command("diff", out, out), command("export", out, filepath.Join(local, "hf")),
			command("cp", out, filepath.Join(local, "copy")))
		check(m.Close())
		check(os.RemoveAll(local))
		must(checkpoint.Remove(ctx, out))
	}
}

// crowd times an output that holds very many checkpoints.
func (s *sweep) crowd() {
	crowdHeading()
	onDisk := func(do func()) string { return fmt.Sprintf("%.3g", timed(do)) }
	s.crowded("1,000 on disk", filepath.Join(s.dir, "thousand"), 1000, 1, onDisk)
	s.crowded("10,000 on disk", filepath.Join(s.dir, "crowd"), 10_000, 1, onDisk)
	s.crowded("1,000 in the bucket, 50 ms", s.bucket.URL("crowd"), 1000, 1, s.delayed)
}

// throng is crowd's largest case in the bucket, where the emulator's time for a request grows with its objects.
func (s *sweep) throng() {
	crowdHeading()
	s.crowded("10,000 in the bucket, 50 ms; gc of 100", s.bucket.URL("throng"), 10_000, 9904, s.delayed)
}

func crowdHeading() {
	heading("An output with many checkpoints, seconds (requests)", "Output", "Open", "Restore", "First save", "Next save",
		"First with retention", "Next with retention", "ls", "pin", "gc")
}

func (s *sweep) crowded(name, out string, count, keep int, measure func(func()) string) {
	j := newJob("tiny")
	s.multiply(j, out, count)
	var m *checkpoint.Manager
	step := int64(1)
	save := func() string {
		step++
		j.fill(step)
		return measure(func() { j.save(m, step) })
	}
	command := func(args ...string) string { return measure(func() { s.ckpt(args...) }) }
	cells := []any{measure(func() { m = open(out, checkpoint.Keep{}) }), measure(func() { j.restore(m) }), save(), save()}
	check(m.Close())
	m = open(out, checkpoint.Keep{Last: 1, Every: 1})
	cells = append(cells, save(), save())
	check(m.Close())
	row(name, append(cells, command("ls", out), command("pin", out), command("gc", fmt.Sprint("--keep-last=", keep), out))...)
}

// multiply fills an output with copies of one checkpoint, as if step 1 had been saved so many times.
// To spare the emulator, only the last copy in a bucket has more than its manifest.
func (s *sweep) multiply(j *job, out string, count int) {
	m := open(filepath.Join(s.dir, "original"), checkpoint.Keep{})
	original := j.save(m, 1).URL
	check(m.Close())
	store := must(storage.Open(ctx, out))
	defer store.Close()
	for _, entry := range must(os.ReadDir(original)) {
		data := must(os.ReadFile(filepath.Join(original, entry.Name())))
		for i := range count {
			name := fmt.Sprintf("step-00000001-e0001-s%06d/%s", i+1, entry.Name())
			if storage.IsLocal(out) {
				check(os.MkdirAll(filepath.Dir(store.URL(name)), 0o777))
				check(os.WriteFile(store.URL(name), data, 0o666))
			} else if entry.Name() == "manifest.json" || i == count-1 {
				check(store.Put(ctx, name, data))
			}
		}
	}
}
