package history

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/waypost/waypost/storage"
)

const (
	// readBudget is the stored size, about 450,000 steps, above which a Reader thins the points out.
	readBudget  = 64 << 20
	readers     = 8 // of files, at once
	maxBuckets  = 2000
	recentSteps = 50  // over which the latest duration of a step is averaged
	maxMarks    = 500 // of checkpoints, and again of all else
)

// A Reader reads one output again and again, and each file in it once.
type Reader struct {
	mu     sync.Mutex
	stride int64
	known  map[file]*segment
	files  []file   // those in stored
	stored *segment // all of them, laid over each other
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

// View reads the history in store, which may be nil, with what a live writer still holds.
func (r *Reader) View(ctx context.Context, store storage.Store, live *Writer, q Query) (*View, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	unwritten, all := live.unwritten(), emptySegment()
	for tries := 0; store != nil; tries++ {
		if err := r.load(ctx, store); err == nil {
			all = r.stored
			break
		} else if !errors.Is(err, storage.ErrNotExist) || tries == 5 { // a writer has absorbed the file
			return nil, err
		}
	}
	return all.with(unwritten).view(q), nil
}

// with is apply for one look: s stays as it is, and in the usual case its points are not copied.
func (s *segment) with(later *segment) *segment {
	if s.index(later.from) < len(s.points) {
		s = &segment{s.from, slices.Clone(s.points), s.marks}
	}
	s.points = slices.Grow(s.points, len(later.points))
	both := &segment{s.from, s.points, s.marks}
	if len(later.marks) > 0 {
		both.marks = slices.Clone(s.marks)
	}
	both.apply(later)
	return both
}

func (r *Reader) load(ctx context.Context, store storage.Store) error {
	files, _, err := list(ctx, store)
	if err != nil || r.stored != nil && slices.Equal(files, r.files) {
		return err
	}
	size, stride := int64(0), int64(1)
	for _, f := range files {
		size += f.size
	}
	for size/stride > readBudget {
		stride *= 2
	}
	if r.stride != stride {
		r.stride, r.known = stride, nil
	}
	segments := make([]*segment, len(files))
	var reads errgroup.Group
	reads.SetLimit(readers)
	for i, f := range files {
		if segments[i] = r.known[f]; segments[i] == nil {
			reads.Go(func() error {
				s, err := f.read(ctx, store)
				if err == nil {
					segments[i] = s.thin(stride)
				}
				return err
			})
		}
	}
	err = reads.Wait()
	r.known = map[file]*segment{}
	points := 0
	for i, s := range segments {
		if s != nil { // kept after an error too, so that a slow store is read to its end in several tries
			r.known[files[i]], points = s, points+len(s.points)
		}
	}
	if err != nil {
		return err
	}
	r.files, r.stored = files, emptySegment()
	r.stored.points = make([]Point, 0, points)
	for _, s := range segments {
		r.stored.apply(s)
	}
	return nil
}

// thin keeps every so many points, the last, and those with a validation loss.
func (s *segment) thin(stride int64) *segment {
	kept := make([]Point, 0, int64(len(s.points))/stride+1)
	for i, p := range s.points {
		if int64(len(s.points)-1-i)%stride == 0 || !math.IsNaN(float64(p.Values[ValidationLoss])) {
			kept = append(kept, p)
		}
	}
	return &segment{s.from, kept, s.marks}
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

	var saves, others []*Mark
	for i := range s.marks {
		m := &s.marks[i]
		switch m.Kind {
		case "start":
			v.Start, v.End = new(*m), nil
		case "done", "preempted", "cancelled", "failed":
			v.End = new(*m)
		}
		if m.Step < q.From || m.Step > q.To {
			continue
		}
		if m.Kind == "checkpoint" {
			saves = append(saves, m)
		} else {
			others = append(others, m)
		}
	}
	for i := len(saves) - 1; i >= 0; i -= 1 + len(saves)/maxMarks {
		v.Marks = append(v.Marks, *saves[i])
	}
	for _, m := range others[max(0, len(others)-maxMarks):] {
		v.Marks = append(v.Marks, *m)
		v.Marks[len(v.Marks)-1].Memory = nil
	}
	slices.SortStableFunc(v.Marks, func(a, b Mark) int { return cmp.Compare(a.Time, b.Time) })
	return v
}

func finite(x float32) bool { return x-x == 0 }

// gather puts a scalar's values into buckets of equal count.
func gather(points []Point, scalar, buckets int) (series [][4]float64) {
	for bucket := range slices.Chunk(points, max(1, (len(points)+buckets-1)/buckets)) {
		sum, count, last := 0.0, 0, 0
		low, high := float32(math.MaxFloat32), float32(-math.MaxFloat32)
		for i := range bucket {
			value := bucket[i].Values[scalar]
			if !finite(value) {
				continue
			}
			sum, count, last = sum+float64(value), count+1, i
			if value < low { // min and max, which look for NaN, are several times slower
				low = value
			}
			if value > high {
				high = value
			}
		}
		if count > 0 {
			series = append(series, [4]float64{float64(bucket[last].Step), float64(low), sum / float64(count), float64(high)})
		}
	}
	return series
}
