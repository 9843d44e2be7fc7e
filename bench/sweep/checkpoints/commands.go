package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/internal/ckptbench"
)

// A job is both ranks of a state, in this process.
type job struct {
	states []*ckptbench.State
	ranks  checkpoint.Ranks
}

func newJob(state string) *job {
	j := &job{ranks: checkpoint.Ranks{}}
	for rank := range 2 {
		j.states = append(j.states, ckptbench.NewState(state, 2, rank, false))
		j.ranks[rank] = j.states[rank].Tree
	}
	return j
}

func (j *job) fill(step int64) {
	for _, state := range j.states {
		state.Fill(step)
	}
}

func open(out string, keep checkpoint.Keep) *checkpoint.Manager {
	return must(checkpoint.NewManager(ctx, out, checkpoint.Options{Mesh: ckptbench.Mesh(2), Keep: keep, StartOver: true}))
}

func (j *job) save(m *checkpoint.Manager, step int64) checkpoint.Saved {
	return must(m.Save(ctx, step, j.ranks, checkpoint.SaveOptions{}))
}

func (j *job) restore(m *checkpoint.Manager) {
	must(m.Restore(ctx, j.ranks, checkpoint.RestoreOptions{}))
}

// ckpt times one command.
func (s *sweep) ckpt(args ...string) float64 {
	return timed(func() { s.waypost(append([]string{"ckpt"}, args...)...) })
}

// commands times the command line, with the source evicted from the page cache each time.
func (s *sweep) commands() {
	heading("The ckpt commands on a cold cache, seconds", "State", "show", "verify", "diff, equal", "diff, all differ", "export",
		"import", "cp", "cp to 3 ranks", "cp --compress", "A plain copy, synced", "pin", "rm")
	for _, state := range []string{"tiny", "huge", "many", "swarm", "bf16", "odd"} {
		dir, j := filepath.Join(s.dir, state), newJob(state)
		run, other := filepath.Join(dir, "run"), filepath.Join(dir, "other")
		m := open(run, checkpoint.Keep{})
		j.fill(1)
		j.save(m, 1)
		j.fill(2)
		saved := j.save(m, 2)
		check(m.Close())
		cold := func(args ...string) float64 {
			check(ckptbench.Evict(dir))
			return s.ckpt(args...)
		}
		// into times a command that writes to other, and then clears that.
		into := func(args ...string) float64 {
			defer func() { check(os.RemoveAll(other)) }()
			return cold(append(args, other)...)
		}
		hf := filepath.Join(dir, "hf")
		exporting := cold("export", run, hf)
		row(state, cold("show", run), cold("verify", run), cold("diff", run, hf), cold("diff", run, run+"@1"), exporting,
			into("import", hf), into("cp", run), into("cp", "--mesh=fsdp=3", run), into("cp", "--compress", run),
			plainCopy(saved.URL, other), cold("pin", run), cold("rm", run+"@1"))
		check(os.RemoveAll(dir))
	}
}

// plainCopy times what cp -r and sync do to a cold folder.
func plainCopy(from, to string) float64 {
	check(ckptbench.Evict(from))
	return timed(func() {
		check(os.Mkdir(to, 0o777))
		for _, entry := range must(os.ReadDir(from)) {
			src, dst := must(os.Open(filepath.Join(from, entry.Name()))), must(os.Create(filepath.Join(to, entry.Name())))
			must(io.Copy(dst, src))
			check(dst.Sync())
			check(dst.Close())
			check(src.Close())
		}
	})
}

// large times a state of five times gpt2 against gpt2 itself.
func (s *sweep) large() {
	heading("Growth with the size of a checkpoint, seconds", "State", "GB", "Save", "Cold load", "verify")
	all := checkpoint.Ranks{0: []any{}, 1: []any{}}
	for copies := 1; copies <= 5; copies++ {
		j := newJob("gpt2")
		j.fill(int64(copies))
		for rank, state := range j.ranks {
			all[rank] = append(all[rank].([]any), state)
		}
		if j.ranks = all; copies > 1 && copies < 5 {
			continue
		}
		dir := filepath.Join(s.dir, "large")
		run := filepath.Join(dir, "run")
		m := open(run, checkpoint.Keep{})
		var saved checkpoint.Saved
		saving := timed(func() { saved = j.save(m, 1) })
		row(fmt.Sprint(copies, " x gpt2"), float64(saved.Bytes)/1e9, saving, timed(func() { j.restore(m) }), s.ckpt("verify", run))
		check(m.Close())
		check(os.RemoveAll(dir))
	}
}
