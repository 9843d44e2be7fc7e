package train

import (
	"slices"
	"time"
)

// A rank is slow once it has taken slowRatio times the others' median for slowWindows in a row.
const (
	slowRatio   = 1.5
	slowWindows = 3
	minWindow   = time.Second
)

// A paceWatch looks for a rank that holds the others up.
type paceWatch struct {
	sums    []int64 // by rank, over the current window
	elapsed time.Duration

	suspect, windows int
	reported         []int
}

// observe takes a step's duration and, now and then, each rank's pace, which is zero for an idle
// rank. It reports each slow rank once.
func (w *paceWatch) observe(took time.Duration, pace []int64) (rank int, ratio float64, slow bool) {
	w.elapsed += took
	if w.sums == nil && pace != nil {
		w.sums = make([]int64, len(pace))
	}
	for rank, p := range pace {
		w.sums[rank] += p
	}
	if pace == nil || w.elapsed < minWindow {
		return 0, 0, false
	}
	sums := w.sums
	w.sums, w.elapsed = nil, 0
	working := slices.DeleteFunc(slices.Sorted(slices.Values(sums)), func(p int64) bool { return p == 0 })
	if len(working) < 2 {
		return 0, 0, false
	}
	slowest, others := working[len(working)-1], working[:len(working)-1]
	rank, ratio = slices.Index(sums, slowest), float64(slowest)/float64(others[len(others)/2])
	if rank != w.suspect || ratio < slowRatio {
		w.suspect, w.windows = rank, 0
	}
	if ratio >= slowRatio {
		w.windows++
	}
	if slow = w.windows >= slowWindows && !slices.Contains(w.reported, rank); slow {
		w.reported = append(w.reported, rank)
	}
	return rank, ratio, slow
}
