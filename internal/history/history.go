// Package history keeps a job's scalars, and marks of what happened to it, as TensorBoard event
// files in its output.
//
// Stored files never change. Each holds a segment, which replaces all earlier scalars from some step
// on. A new file absorbs the small ones before it and those that a rollback has made wrong, and
// its name says which, so that they count for nothing even if a crash leaves them behind.
package history

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"sort"
	"time"

	"github.com/waypost/waypost/storage"
)

// Folder is where the files lie in an output.
const Folder = "tensorboard"

// The scalars.
const (
	Loss = iota
	ValidationLoss
	GradNorm
	StepSeconds
	TokensPerSecond
	scalars
)

var tags = [scalars]string{"train/loss", "validation/loss", "train/grad_norm", "speed/step_seconds", "speed/tokens_per_second"}

// A Point holds one step's scalars, with NaN for those that it lacks.
type Point struct {
	Step   int64
	Time   float64 // in seconds since 1970
	Values [scalars]float32
}

// NewPoint returns a point with no values.
func NewPoint(step int64, time float64) Point {
	nan := float32(math.NaN())
	return Point{step, time, [scalars]float32{nan, nan, nan, nan, nan}}
}

// Now returns the Time of a point or mark made now.
func Now() float64 { return float64(time.Now().UnixMicro()) / 1e6 }

// A Mark is something that happened to the job. Marks outlive rollbacks.
type Mark struct {
	// Kind is start, restored, checkpoint, notice, stop (an agreed one), recovering, or an outcome.
	Kind string  `json:"kind"`
	Step int64   `json:"step"`
	Time float64 `json:"time"`
	Text string  `json:"text,omitempty"`

	Stall float64 `json:"stall,omitempty"` // the seconds for which a checkpoint held up training

	Job    string          `json:"job,omitempty"` // these four describe a start
	Mesh   string          `json:"mesh,omitempty"`
	Steps  int64           `json:"steps,omitempty"`
	Memory json.RawMessage `json:"memory,omitempty"`
}

// A segment replaces all points from a step on.
type segment struct {
	from   int64
	points []Point // by step
	marks  []Mark  // in the order of their making
}

func emptySegment() *segment { return &segment{from: math.MaxInt64} }

// index returns the position of the first point at or after a step.
func (s *segment) index(step int64) int {
	return sort.Search(len(s.points), func(i int) bool { return s.points[i].Step >= step })
}

func (s *segment) cut(from int64) {
	if s.from = min(s.from, from); len(s.points) > 0 && s.points[len(s.points)-1].Step >= from {
		s.points = s.points[:s.index(from)]
	}
}

func (s *segment) add(p Point) {
	s.cut(p.Step)
	s.points = append(s.points, p)
}

// apply lays a later segment over s.
func (s *segment) apply(later *segment) {
	s.cut(later.from)
	s.points = append(s.points, later.points...)
	if len(later.marks) > 0 { // one that is being written may be in both
		first := later.marks[0]
		if i := slices.IndexFunc(s.marks, func(m Mark) bool { return m.Time == first.Time && m.Kind == first.Kind }); i >= 0 {
			s.marks = s.marks[:i]
		}
	}
	s.marks = append(s.marks, later.marks...)
}

// An id is a writer's term times termSize, plus a count of its files.
const termSize = 1_000_000_000

const namePattern = "events.out.tfevents.%015d.%015d.waypost"

// A file absorbs those whose ids are from first up to its own.
type file struct {
	id, first int64
	size      int64
}

func (f file) name() string { return path.Join(Folder, fmt.Sprintf(namePattern, f.id, f.first)) }

// list returns the files that count, in order, and those that have been absorbed.
func list(ctx context.Context, store storage.Store) (live, absorbed []file, err error) {
	infos, err := store.List(ctx, Folder)
	floor := int64(math.MaxInt64)
	for _, info := range slices.Backward(infos) {
		f := file{size: info.Size}
		if _, err := fmt.Sscanf(path.Base(info.Name), namePattern, &f.id, &f.first); err != nil || f.name() != info.Name {
			continue
		}
		if f.id >= floor {
			absorbed = append(absorbed, f)
		} else {
			live, floor = append(live, f), f.first
		}
	}
	slices.Reverse(live)
	return live, absorbed, err
}

// maxFile is far above what a writer makes.
const maxFile = 256 << 20

func (f file) read(ctx context.Context, store storage.Store) (*segment, error) {
	data, err := storage.ReadFile(ctx, store, f.name(), maxFile)
	if err != nil {
		return nil, err
	}
	s, err := decode(data)
	if err != nil && !errors.Is(err, errDamaged) { // a gap in a chart is better than no chart
		return nil, fmt.Errorf("%s: %w", store.URL(f.name()), err)
	}
	return s, nil
}
