package train

import "slices"

// A rank is slow once it has taken slowRatio times the others' median for slowWindows in a row.
const (
	slowRatio   = 1.5
	slowWindows = 3
)

// A paceWatch looks for a rank that holds the others up.
type paceWatch struct{ rank, windows int }

// observe takes each rank's pace over a window, zero for idle ranks, and reports a slow rank once.
func (w *paceWatch) observe(pace []int64) (rank int, ratio float64, slow bool) {
	working := slices.DeleteFunc(slices.Sorted(slices.Values(pace)), func(p int64) bool { return p == 0 })
	if len(working) < 2 {
		return 0, 0, false
	}
	slowest, others := working[len(working)-1], working[:len(working)-1]
	rank, ratio = slices.Index(pace, slowest), float64(slowest)/float64(others[len(others)/2])
	if rank != w.rank || ratio < slowRatio {
		*w = paceWatch{rank: rank}
	}
	if ratio >= slowRatio {
		w.windows++
	}
	return rank, ratio, w.windows == slowWindows
}
