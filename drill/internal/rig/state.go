package rig

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/waypost/waypost/internal/observe"
	"github.com/waypost/waypost/internal/tap"
)

// Never is a step that no job reaches.
const Never = math.MaxInt64

// State is what is known of a Launch.
type State struct {
	Events []observe.Event // all but steps and output
	Lives  []*Life
	Exited bool
	Code   int

	StepTimes      []time.Duration // of rank 0, holds included
	LongestSilence time.Duration
	Slots          map[string][]string // of a script's optimizers
}

// A Life is one generation of workers.
type Life struct {
	From int64 // the step that it resumed from

	id       string
	workers  map[int]tap.Question // the latest, by rank
	stepped  time.Time
	released bool
}

func (s *State) record(q tap.Question) *Life {
	i := slices.IndexFunc(s.Lives, func(life *Life) bool { return life.id == q.Life })
	if i < 0 {
		i, s.Lives = len(s.Lives), append(s.Lives, &Life{id: q.Life, workers: map[int]tap.Question{}})
	}
	life := s.Lives[i]
	life.workers[q.Rank] = q
	if q.Op == tap.Resume {
		life.From = q.Step
	}
	if q.Rank == 0 {
		if q.Op == tap.Step && !life.stepped.IsZero() {
			s.StepTimes = append(s.StepTimes, time.Since(life.stepped))
		}
		life.stepped = time.Now()
	}
	if q.Op == tap.Slots {
		s.Slots = q.Slots
	}
	return life
}

// Life returns the latest life, or nil.
func (s *State) Life() *Life {
	if len(s.Lives) == 0 {
		return nil
	}
	return s.Lives[len(s.Lives)-1]
}

// Find returns the first event from position from on that is of a kind and matches, or nil.
func (s *State) Find(from int, kind string, match func(observe.Event) bool) *observe.Event {
	for _, e := range s.Events[from:] {
		if e.Kind == kind && (match == nil || match(e)) {
			return &e
		}
	}
	return nil
}

// Mentions reports whether an event from position from on holds text.
func (s *State) Mentions(from int, text string) bool {
	return slices.ContainsFunc(s.Events[from:], func(e observe.Event) bool { return strings.Contains(e.Line, text) })
}

// Completed returns the last step that all workers have completed, or -1 until all have shown up.
// Like PIDs, it may be called only from Look or Await.
func (l *Life) Completed() int64 {
	if l == nil {
		return -1
	}
	step, ranks, world := int64(Never), 0, 1
	for _, w := range l.workers {
		step, ranks, world = min(step, w.Step), ranks+w.Ranks, w.World
	}
	if ranks < world {
		return -1
	}
	return step
}

// PIDs returns the workers' process ids, in order of rank.
func (l *Life) PIDs() (pids []int) {
	for _, rank := range slices.Sorted(maps.Keys(l.workers)) {
		if pid := l.workers[rank].PID; pid > 1 { // to kill, 0 and less mean whole groups
			pids = append(pids, pid)
		}
	}
	return pids
}

func lastLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-10):], "\n")
}
