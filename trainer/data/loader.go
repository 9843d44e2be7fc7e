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
	tokens   []int32
	features []float32
	errs     []error // by sample
	pending  sync.WaitGroup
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
		s, size := &l.slots[n], r.corpus.Sample
		s.tokens, s.features, s.errs = make([]int32, samples*size.Tokens), make([]float32, samples*size.Features), make([]error, samples)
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
	size := l.reader.corpus.Sample
	for t := range l.tasks {
		if !l.closed.Load() {
			tokens, features := t.slot.tokens[t.sample*size.Tokens:], t.slot.features[t.sample*size.Features:]
			t.slot.errs[t.sample] = l.reader.Sample(tokens[:size.Tokens], features[:size.Features], t.position)
		}
		t.slot.pending.Done()
	}
}

// Next returns the next micro-batch as a row for each sample, valid until the following call.
func (l *Loader) Next() (tokens []int32, features []float32, err error) {
	if l.taken > 0 {
		l.request(l.taken - 1 + int64(len(l.slots)))
	}
	s := l.slot(l.taken)
	l.taken++
	s.pending.Wait()
	for _, err := range s.errs {
		if err != nil {
			return nil, nil, err
		}
	}
	size := l.reader.corpus.Sample
	return s.tokens[:len(s.errs)*size.Tokens], s.features[:len(s.errs)*size.Features], nil
}

// Close stops the reading ahead, and waits for the reads under way.
func (l *Loader) Close() {
	l.closed.Store(true)
	close(l.tasks)
	l.fetchers.Wait()
}
