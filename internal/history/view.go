package history

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/waypost/waypost/storage"
)

const (
	// readBudget is the stored size, about 450,000 steps, above which a Reader thins the points out.
	readBudget  = 64 << 20
	maxBuckets  = 2000
	recentSteps = 50  // over which the latest duration of a step is averaged
	maxMarks    = 500 // of checkpoints, and again of all else
)

// A Reader reads one output again and again, and each file in it once.
type Reader struct {
	mu     sync.Mutex
	stride int64
	known  map[file]*segment
}

// A Query selects steps, and says into how many buckets to gather them.
type Query struct {
	From    int64 `json:"from"`
	To      int64 `json:"to"` // zero for the last
	Buckets int   `json:"buckets"`
}

// A View is a history at the resolution of a chart.
type View struct {
	First int64 `json:"first"` // these two bound the whole history
	Last  int64 `json:"last"`
	// Series holds, by tag, each bucket's step and its lowest, mean and highest value.
	Series map[string][][4]float64 `json:"series"`
	Latest map[string]float64      `json:"latest"`
	Marks  []Mark                  `json:"marks"`
	// Start is the latest start, and End the mark that ended that run, if one has.
	Start *Mark `json:"start"`
	End   *Mark `json:"end"`
	Time  Times `json:"time"`
}

// Times divide the seconds since a job's first start.
type Times struct {
	Training float64 `json:"training"`
	// Saves is how long checkpoints held up training.
	Saves float64 `json:"saves"`
	// Failures and Preemptions run from the last step that was kept to the next start.
	Failures    float64 `json:"failures"`
	Preemptions float64 `json:"preemptions"`

	SaveCount       int `json:"save_count"`
	FailureCount    int `json:"failure_count"`
	PreemptionCount int `json:"preemption_count"`
}

// View reads the history in store, which may be nil, with what a live writer still holds.
func (r *Reader) View(ctx context.Context, store storage.Store, live *Writer, q Query) (*View, error) {
	unwritten, all := live.unwritten(), emptySegment()
	for tries := 0; store != nil; tries++ {
		var err error
		if all, err = r.load(ctx, store); err == nil {
			break
		} else if !errors.Is(err, storage.ErrNotExist) || tries == 5 { // a writer has absorbed the file
			return nil, err
		}
	}
	all.apply(unwritten)
	return all.view(q), nil
}

func (r *Reader) load(ctx context.Context, store storage.Store) (*segment, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	files, _, err := list(ctx, store)
	if err != nil {
		return nil, err
	}
	size, stride := int64(0), int64(1)
	for _, f := range files {
		size += f.size
	}
	for size/stride > readBudget {
		stride *= 2
	}
	if r.stride != stride {
		r.stride, r.known = stride, map[file]*segment{}
	}
	all, known := emptySegment(), map[file]*segment{}
	for _, f := range files {
		s := r.known[f]
		if s == nil {
			if s, err = f.read(ctx, store); err != nil {
				return nil, err
			}
			s.thin(stride)
		}
		known[f], r.known[f] = s, s
		all.apply(s)
	}
	r.known = known
	return all, nil
}

// thin keeps every so many points, the last, and those with a validation loss.
func (s *segment) thin(stride int64) {
	var kept []Point
	for i, p := range s.points {
		if int64(len(s.points)-1-i)%stride == 0 || !math.IsNaN(float64(p.Values[ValidationLoss])) {
			kept = append(kept, p)
		}
	}
	s.points = kept
}

func (s *segment) view(q Query) *View {
	v := &View{Series: map[string][][4]float64{}, Latest: map[string]float64{}, Marks: []Mark{}, Time: s.times()}
	if n := len(s.points); n > 0 {
		v.First, v.Last = s.points[0].Step, s.points[n-1].Step
	}
	if q.To <= 0 || q.To == math.MaxInt64 {
		q.To = math.MaxInt64 - 1
	}
	points := s.points[:s.index(q.To+1)]
	points = points[min(len(points), s.index(q.From)):]
	for scalar, tag := range tags {
		if series := gather(points, scalar, min(max(q.Buckets, 1), maxBuckets)); series != nil {
			v.Series[tag] = series
		}
		for _, p := range slices.Backward(s.points) {
			if finite(p.Values[scalar]) {
				v.Latest[tag] = float64(p.Values[scalar])
				break
			}
		}
	}
	if recent := gather(s.points[max(0, len(s.points)-recentSteps):], StepSeconds, 1); recent != nil {
		v.Latest[tags[StepSeconds]] = recent[0][2]
	}

	var saves, others []Mark
	for _, m := range s.marks {
		switch m.Kind {
		case "start":
			v.Start, v.End = new(m), nil
		case "done", "preempted", "cancelled", "failed":
			v.End = new(m)
		}
		if m.Memory = nil; m.Step < q.From || m.Step > q.To {
			continue
		}
		if m.Kind == "checkpoint" {
			saves = append(saves, m)
		} else {
			others = append(others, m)
		}
	}
	for i := len(saves) - 1; i >= 0; i -= 1 + len(saves)/maxMarks {
		v.Marks = append(v.Marks, saves[i])
	}
	v.Marks = append(v.Marks, others[max(0, len(others)-maxMarks):]...)
	slices.SortStableFunc(v.Marks, func(a, b Mark) int { return cmp.Compare(a.Time, b.Time) })
	return v
}

func finite(x float32) bool { return x-x == 0 }

// gather puts a scalar's values into buckets of equal count.
func gather(points []Point, scalar, buckets int) (series [][4]float64) {
	for bucket := range slices.Chunk(points, max(1, (len(points)+buckets-1)/buckets)) {
		var step, sum, count float64
		low, high := math.Inf(1), math.Inf(-1)
		for _, p := range bucket {
			if value := float64(p.Values[scalar]); finite(p.Values[scalar]) {
				step, sum, count, low, high = float64(p.Step), sum+value, count+1, min(low, value), max(high, value)
			}
		}
		if count > 0 {
			series = append(series, [4]float64{step, low, sum / count, high})
		}
	}
	return series
}

func (s *segment) times() (t Times) {
	var began, accounted float64 // the first start, and the latest time that lies in a loss
	cause, idle := "", 0.0
	for i, m := range s.marks {
		switch m.Kind {
		case "checkpoint":
			t.Saves, t.SaveCount = t.Saves+m.Stall, t.SaveCount+1
		case "start":
			step := m.Step
			if i+1 < len(s.marks) && s.marks[i+1].Kind == "restored" { // a script restores after it starts
				step = s.marks[i+1].Step
			}
			if began == 0 {
				began, accounted = m.Time, m.Time
				continue
			}
			if at := s.index(step + 1); at > 0 && s.points[at-1].Time < m.Time {
				accounted = max(accounted, s.points[at-1].Time)
			}
			switch lost := max(0, m.Time-accounted); cause {
			case "done", "cancelled", "stop":
				idle += lost
			case "notice", "preempted":
				t.Preemptions += lost
			case "":
				t.FailureCount++ // it was killed
				fallthrough
			default:
				t.Failures += lost
			}
			cause, accounted = "", m.Time
		case "notice", "preempted":
			if cause != "notice" {
				t.PreemptionCount++
			}
			cause = m.Kind
		case "recovering", "failed":
			t.FailureCount++
			cause = m.Kind
		case "done", "cancelled", "stop":
			if m.Kind != "stop" || cause == "" {
				cause = m.Kind
			}
		}
	}
	if n := len(s.points); n > 0 && began > 0 {
		t.Training = max(0, max(s.points[n-1].Time, accounted)-began-idle-t.Saves-t.Failures-t.Preemptions)
	}
	return t
}
