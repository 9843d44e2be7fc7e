package history

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"pgregory.net/rapid"

	"github.com/waypost/waypost/storage"
)

// shelf is a store in memory whose next calls can be made to fail.
type shelf struct {
	storage.Store
	files map[string][]byte
	fault string // "put", "reply" (the file is stored all the same) or "delete"
}

var errFault = errors.New("fault")

type opened struct{ *bytes.Reader }

func (opened) Close() error { return nil }

func newShelf() *shelf                  { return &shelf{files: map[string][]byte{}} }
func (s *shelf) URL(name string) string { return name }

func (s *shelf) Open(_ context.Context, name string) (storage.Reader, error) {
	return opened{bytes.NewReader(s.files[name])}, nil
}

func (s *shelf) List(context.Context, string) (infos []storage.Info, _ error) {
	for name, data := range s.files {
		infos = append(infos, storage.Info{Name: name, Size: int64(len(data))})
	}
	slices.SortFunc(infos, func(a, b storage.Info) int { return strings.Compare(a.Name, b.Name) })
	return infos, nil
}

func (s *shelf) Put(_ context.Context, name string, data []byte) error {
	if s.files[name] != nil {
		return storage.ErrExist
	} else if s.fault != "put" {
		s.files[name] = data
	}
	if s.fault == "put" || s.fault == "reply" {
		return errFault
	}
	return nil
}

func (s *shelf) Delete(_ context.Context, name string) error {
	if s.fault == "delete" {
		return errFault
	}
	delete(s.files, name)
	return nil
}

func point(step int64, loss float32) Point {
	p := NewPoint(step, float64(step))
	p.Values[Loss] = loss
	return p
}

// raw returns the losses in all files, as a reader that knows nothing of absorbing sees them.
func (s *shelf) raw() (losses []float32) {
	infos, _ := s.List(context.Background(), "")
	for _, info := range infos {
		decoded, _ := decode(s.files[info.Name])
		for _, p := range decoded.points {
			losses = append(losses, p.Values[Loss])
		}
	}
	return losses
}

func TestNoStepIsStoredTwice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ctx, store, w := context.Background(), newShelf(), NewWriter()
		var losses, stored []float32 // of the steps from 1 on
		var marks, storedMarks int
		var serial float32
		flush := func(fault string) {
			store.fault = fault
			if err := w.Flush(ctx, store); err != nil && !errors.Is(err, errFault) {
				t.Fatal(err)
			}
			if fault != "put" {
				stored, storedMarks = slices.Clone(losses), marks
			}
		}
		var reader Reader
		t.Repeat(map[string]func(*rapid.T){
			"look": func(t *rapid.T) {
				view, err := reader.View(ctx, store, w, Query{})
				if err != nil || view.Last != int64(len(losses)) || len(view.Marks) != marks || len(losses) > 0 && view.Latest[tags[Loss]] != float64(losses[len(losses)-1]) {
					t.Fatalf("%v, or the view is %+v; want %d steps and %d marks", err, view, len(losses), marks)
				}
			},
			"train": func(t *rapid.T) {
				for range rapid.SampledFrom([]int{1, 7, 1500}).Draw(t, "steps") {
					serial++
					losses = append(losses, serial)
					w.Add(point(int64(len(losses)), serial))
				}
			},
			"roll back": func(t *rapid.T) {
				losses = losses[:len(losses)-rapid.IntRange(0, len(losses)).Draw(t, "steps")]
				serial, marks = serial+1, marks+1
				w.Rewind(int64(len(losses)))
				w.Mark(Mark{Kind: "start", Time: float64(serial)})
			},
			"flush": func(t *rapid.T) {
				flush(rapid.SampledFrom([]string{"", "", "put", "reply", "delete"}).Draw(t, "fault"))
			},
			"kill": func(*rapid.T) { w, losses, marks = NewWriter(), slices.Clone(stored), storedMarks },
		})
		w.Mark(Mark{Kind: "done", Time: -1})
		view, err := reader.View(ctx, store, w, Query{})
		if err != nil || view.Last != int64(len(losses)) || len(view.Marks) != marks+1 {
			t.Fatalf("%v, or the view has %d steps and %d marks; want %d and %d", err, view.Last, len(view.Marks), len(losses), marks+1)
		}
		if flush(""); !slices.Equal(store.raw(), losses) {
			t.Fatalf("the files hold %d losses, and not the %d expected", len(store.raw()), len(losses))
		}
	})
}

func TestALongRunHasFewFilesAndASmallView(t *testing.T) {
	store, w := newShelf(), NewWriter()
	for step := int64(1); step <= 100_000; step++ {
		if w.Add(point(step, float32(step%100))); step%500 == 0 {
			if err := w.Flush(t.Context(), store); err != nil {
				t.Fatal(err)
			}
		}
	}
	view, err := new(Reader).View(t.Context(), store, nil, Query{From: 50_001, Buckets: 500})
	if err != nil {
		t.Fatal(err)
	}
	if series := view.Series[tags[Loss]]; len(store.files) > 10 || len(series) != 500 || series[499] != [4]float64{100_000, 0, 49.5, 99} {
		t.Errorf("%d files, and %d buckets that end with %v", len(store.files), len(series), series[len(series)-1])
	}
}

func TestAFencedWriterChangesNothing(t *testing.T) {
	store, old, successor := newShelf(), NewWriter(), NewWriter()
	for i, w := range []*Writer{old, successor, old} {
		w.Add(point(1, float32(i)))
		if err := w.Flush(t.Context(), store); errors.Is(err, ErrSuperseded) != (i == 2) {
			t.Fatalf("flush %d: %v", i, err)
		}
	}
	if got := store.raw(); !slices.Equal(got, []float32{1}) {
		t.Errorf("the losses are %v", got)
	}
}

func TestLostTime(t *testing.T) {
	s := &segment{
		points: []Point{NewPoint(1, 110), NewPoint(2, 130), NewPoint(3, 170), NewPoint(4, 210), NewPoint(5, 910)},
		marks: []Mark{
			{Kind: "start", Time: 100}, {Kind: "checkpoint", Step: 1, Time: 111, Stall: 2},
			{Kind: "recovering", Time: 115}, {Kind: "start", Step: 1, Time: 120},
			{Kind: "notice", Time: 125}, {Kind: "stop", Time: 126}, {Kind: "preempted", Time: 131}, {Kind: "start", Step: 2, Time: 160},
			{Kind: "start", Step: 3, Time: 200}, // after a kill
			{Kind: "done", Time: 211}, {Kind: "start", Step: 4, Time: 900},
		},
	}
	if got, want := s.times(), (Times{Training: 48, Saves: 2, Failures: 40, Preemptions: 30, SaveCount: 1, FailureCount: 2, PreemptionCount: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestStoredSample(t *testing.T) {
	sample, err := os.ReadFile("testdata/format1.tfevents")
	if err != nil {
		t.Fatal(err)
	}
	s, err := decode(sample)
	if err != nil || len(s.points) != 3 || !finite(s.points[2].Values[Loss]) || s.marks[0].Kind != "start" {
		t.Errorf("got %+v, %v", s, err)
	}
	if s, err = decode(sample[:len(sample)-1]); !errors.Is(err, errDamaged) || len(s.points) != 2 {
		t.Errorf("cut short, it gives %d points and %v", len(s.points), err)
	}
	newer := appendEvent(nil, 0, 0, eventLog, appendField(nil, logMessage, fmt.Appendf(nil, `{"waypost_history":%d}`, format+1)))
	if _, err := decode(newer); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a newer format gives %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(appendField(nil, summaryValue, appendField(nil, valueTag, []byte(tags[Loss]))), uint8(eventSummary-1))
	f.Add([]byte("\x12\x0b{\"mark\":{}}"), uint8(eventLog-1))
	f.Fuzz(func(_ *testing.T, data []byte, field uint8) {
		for _, file := range [][]byte{data, appendEvent(nil, 1, 1, 1+protowire.Number(field%8), data), appendEvent(nil, 1, 1, eventSummary, data)} {
			if s, _ := decode(file); s != nil {
				s.view(Query{})
			}
		}
	})
}
