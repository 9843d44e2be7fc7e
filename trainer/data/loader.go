package data

import (
	"sync"
	"sync/atomic"
)

// A Run is a range of consecutive positions in the run's order of samples.
type Run struct {
	Position int64
	Samples  int
}

// A Loader reads one device's micro-batches ahead of their use, into buffers that it reuses.
type Loader struct {
	reader   *Reader
	schedule func(n int64) Run
	slots    []slot
	taken    int64
	tasks    chan task
	closed   atomic.Bool
	fetchers sync.WaitGroup
}

type slot struct {
	tokens  []int32
	errs    []error // by sample
	pending sync.WaitGroup
}

type task struct {
	slot     *slot
	sample   int
	position int64
}

// Load starts reading the micro-batches schedule(0), schedule(1) and so on, each of at most
// the given number of samples.
func (r *Reader) Load(samples int, schedule func(n int64) Run) *Loader {
	fetchers := r.corpus.parallelism()
	depth := 2 + 2*fetchers/samples
	if fetchers > 1 {
		depth += 6 // rides out a slow request
	}
	l := &Loader{reader: r, schedule: schedule, slots: make([]slot, depth), tasks: make(chan task, depth*samples)}
	for range fetchers {
		l.fetchers.Go(l.fetch)
	}
	for n := range l.slots {
		l.slots[n].tokens, l.slots[n].errs = make([]int32, samples*(r.corpus.Context+1)), make([]error, samples)
		l.request(int64(n))
	}
	return l
}

func (l *Loader) slot(n int64) *slot { return &l.slots[n%int64(len(l.slots))] }

func (l *Loader) request(n int64) {
	s, run := l.slot(n), l.schedule(n)
	s.errs = s.errs[:run.Samples]
	s.pending.Add(run.Samples)
	for i := range run.Samples {
		l.tasks <- task{s, i, run.Position + int64(i)}
	}
}

func (l *Loader) fetch() {
	row := l.reader.corpus.Context + 1
	for t := range l.tasks {
		if !l.closed.Load() {
			t.slot.errs[t.sample] = l.reader.Sample(t.slot.tokens[t.sample*row:][:row], t.position)
		}
		t.slot.pending.Done()
	}
}

// Next returns the next micro-batch as rows of Context+1 tokens, valid until the following call.
func (l *Loader) Next() ([]int32, error) {
	if l.taken > 0 {
		l.request(l.taken - 1 + int64(len(l.slots)))
	}
	s := l.slot(l.taken)
	l.taken++
	s.pending.Wait()
	for _, err := range s.errs {
		if err != nil {
			return nil, err
		}
	}
	return s.tokens[:len(s.errs)*(l.reader.corpus.Context+1)], nil
}

// Close stops the reading ahead, and waits for the reads under way.
func (l *Loader) Close() {
	l.closed.Store(true)
	close(l.tasks)
	l.fetchers.Wait()
}
