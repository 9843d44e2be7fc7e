package checkpoint

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"
)

// The usual reasons for a save. Any text is allowed.
const (
	ReasonInterval   = "interval"
	ReasonTime       = "time"
	ReasonDemand     = "demand"
	ReasonPreemption = "preemption"
	ReasonFinal      = "final"
	// ReasonImport marks a checkpoint that retention never deletes.
	ReasonImport = "import"
)

// Schedule says when to save. It is safe for concurrent use. Only Steps gives the same answer on
// every host; a job with several agrees on the others through a sync point.
type Schedule struct {
	// Steps asks for a save at each multiple of it.
	Steps int64
	// Period asks for a save this long after the last one, or after the first call of Due.
	Period time.Duration

	mu        sync.Mutex
	last      time.Time
	requested string
}

// Request asks for a save at the next call of Due. A preemption outranks other reasons.
func (s *Schedule) Request(reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.requested != ReasonPreemption {
		s.requested = cmp.Or(reason, ReasonDemand)
	}
}

// Due reports whether to save after step, and why. It takes a yes as done.
func (s *Schedule) Due(step int64, now time.Time) (reason string, due bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last.IsZero() {
		s.last = now
	}
	switch {
	case s.requested != "":
		reason = s.requested
	case s.Steps > 0 && step%s.Steps == 0:
		reason = ReasonInterval
	case s.Period > 0 && now.Sub(s.last) >= s.Period:
		reason = ReasonTime
	default:
		return "", false
	}
	s.last, s.requested = now, ""
	return reason, true
}

// Keep says which checkpoints survive. One that any rule keeps stays; with no rule, all do.
//
// Whatever the rules, these stay too: the newest; the newest that is finite and verifies; pinned
// ones; imports; those being read; those with a higher step than the newest, which a rollback left;
// and those whose manifest cannot be read.
type Keep struct {
	// Last keeps the newest so many, not counting damaged ones.
	Last int
	// Every keeps the steps that are multiples of it.
	Every int64
	// Best keeps so many with the lowest Metric, or the highest with Maximize.
	Best     int
	Metric   string
	Maximize bool
}

// Validate checks that the rules make sense.
func (k Keep) Validate() error {
	switch {
	case k.Last < 0 || k.Every < 0 || k.Best < 0:
		return errors.New("the number of checkpoints to keep cannot be negative")
	case (k.Best > 0) != (k.Metric != ""):
		return errors.New("keeping the best checkpoints needs both their number and the name of a metric")
	}
	return nil
}

func (k Keep) all() bool { return k.Last == 0 && k.Every == 0 && k.Best == 0 }

func (k Keep) multiple(step int64) bool { return k.Every > 0 && step%k.Every == 0 }

// expired returns the entries to delete, and the ones whose soundness that relies on.
func (k Keep) expired(entries []entry) (expired []entry, anchors []*entry) {
	var sound []*entry // newest first, without what a rollback left
	for i := range slices.Backward(entries) {
		if e := &entries[i]; e.Problem == "" && (sound == nil || e.Step <= sound[0].Step) {
			sound = append(sound, e)
		}
	}
	if sound == nil || k.all() {
		return nil, nil
	}
	anchors = []*entry{sound[0]}
	if i := slices.IndexFunc(sound, func(e *entry) bool { return e.Finite }); i > 0 {
		anchors = append(anchors, sound[i])
	}
	last := sound[:min(max(k.Last, 1), len(sound))]
	kept := map[*entry]bool{}
	for _, e := range slices.Concat(anchors, last, k.best(sound)) {
		kept[e] = true
	}
	// A damaged checkpoint stays for inspection until all that are kept as the last ones are newer.
	for i := 0; &entries[i] != last[len(last)-1]; i++ {
		e := &entries[i]
		spared := e.Pinned || e.reading || e.unreadable || e.Reason == ReasonImport || k.multiple(e.Step) || e.Step > sound[0].Step
		if !kept[e] && !spared {
			expired = append(expired, *e)
		}
	}
	return expired, anchors
}

func (k Keep) best(sound []*entry) []*entry {
	ranked := slices.DeleteFunc(slices.Clone(sound), func(e *entry) bool {
		value, has := e.Metrics[k.Metric]
		return !has || !value.Finite()
	})
	slices.SortStableFunc(ranked, func(a, b *entry) int {
		if k.Maximize {
			a, b = b, a
		}
		return cmp.Compare(a.Metrics[k.Metric], b.Metrics[k.Metric])
	})
	return ranked[:min(k.Best, len(ranked))]
}
