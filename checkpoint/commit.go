package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/waypost/waypost/checkpoint/internal/load"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/replica"
)

// report is what a host tells host 0 once its files are durable.
type report struct {
	Step   int64
	Ranks  []int
	Files  []manifest.File
	Finite bool
	Cloned int64
	Sums   []uint64 // by ledger
}

// verdict is host 0's answer: the commit, or the first ledger that does not balance.
type verdict struct {
	Saved      *Saved
	Unbalanced int
}

// ledgers are the comparisons between ranks. Each explains the differences in those after it.
func (s *save) ledgers() []*replica.Ledger {
	return []*replica.Ledger{&s.plan.Structure, &s.plan.Order, &s.values}
}

func (s *save) commit(ctx context.Context, problem error) (Saved, error) {
	var mine report
	if problem == nil {
		mine = s.report()
	}
	x := s.exchange("save", s.attempt.Sequence)
	answer, err := agree(ctx, x, mine, problem, func(reports []report) (verdict, error) { return s.decide(ctx, reports) })
	if err != nil {
		return Saved{}, err
	} else if answer.Saved != nil {
		return *answer.Saved, nil
	}
	var search replica.Search
	for !search.Found {
		next := func(probes []replica.Probe) (replica.Search, error) { return search.Next(probes), nil }
		if search, err = agree(ctx, x, s.ledgers()[answer.Unbalanced].Probe(search), nil, next); err != nil {
			return Saved{}, err
		}
	}
	return Saved{}, []error{
		fmt.Errorf("%w about %q: every rank needs the same keys, plain values, dtypes, shapes and layouts; "+
			"mark a value that differs as per-rank", ErrDiverged, search.Name),
		fmt.Errorf("%w about the order of keys, or about which tensors are tied", ErrDiverged),
		fmt.Errorf("%w about %q: its replicas hold different values; if they should, mark it as per-rank", ErrDiverged, search.Name),
	}[answer.Unbalanced]
}

func (s *save) report() report {
	r := report{Step: s.attempt.Step, Ranks: s.plan.Ranks, Finite: true, Cloned: s.cloned.Load()}
	for i, written := range s.written {
		r.Files, r.Finite = append(r.Files, listing(&s.plan.Files[i], written)), r.Finite && written.Finite
	}
	for _, value := range s.Metrics {
		r.Finite = r.Finite && Metric(value).Finite()
	}
	for _, ledger := range s.ledgers() {
		r.Sums = append(r.Sums, ledger.Sum())
	}
	return r
}

// decide commits if the reports fit together.
func (s *save) decide(ctx context.Context, reports []report) (verdict, error) {
	if err := s.checkRanks(reports); err != nil {
		return verdict{}, err
	}
	m := &manifest.Manifest{Metadata: s.Metadata, Tensors: s.plan.Tensors, Tree: s.plan.Tree}
	m.Summary = manifest.Summary{
		Step: s.attempt.Step, Time: time.Now().UTC(), Reason: s.Reason, Finite: true, Mesh: s.mesh, Metrics: map[string]Metric{},
	}
	for name, value := range s.Metrics {
		m.Metrics[name] = Metric(value)
	}
	sums, cloned := make([]uint64, len(s.ledgers())), int64(0)
	for _, r := range reports {
		m.Files, m.Finite, cloned = append(m.Files, r.Files...), m.Finite && r.Finite, cloned+r.Cloned
		for i := range min(len(sums), len(r.Sums)) {
			sums[i] += r.Sums[i]
		}
	}
	if i := slices.IndexFunc(sums, func(sum uint64) bool { return sum != 0 }); i >= 0 {
		return verdict{Unbalanced: i}, nil
	}
	for _, file := range m.Files {
		m.Bytes += file.Size
	}
	if err := s.publish(ctx, m); err != nil {
		return verdict{}, err
	}
	return verdict{Saved: &Saved{Info: newInfo(s.dir.URL(s.attempt.Folder()), s.attempt, m.Summary), Cloned: cloned}}, nil
}

func (s *save) checkRanks(reports []report) error {
	hosts := slices.Repeat([]int{-1}, s.mesh.Size())
	for host, r := range reports {
		if r.Step != s.attempt.Step {
			return fmt.Errorf("%w about the step: host 0 is saving %d and host %d is saving %d", ErrDiverged, s.attempt.Step, host, r.Step)
		}
		for _, rank := range r.Ranks {
			if hosts[rank] >= 0 {
				return fmt.Errorf("hosts %d and %d both hold rank %d", hosts[rank], host, rank)
			}
			hosts[rank] = host
		}
	}
	if rank := slices.Index(hosts, -1); rank >= 0 {
		return fmt.Errorf("no host holds rank %d of mesh %q; a host with several ranks saves a checkpoint.Ranks", rank, s.mesh)
	} else if len(reports[0].Ranks) == 0 {
		return errors.New("host 0 holds no rank")
	}
	return nil
}

// publish writes the manifest. After an error it may exist only if s.exposed is set.
func (s *save) publish(ctx context.Context, m *manifest.Manifest) error {
	set := load.New(ctx, s.dir, s.attempt.Folder(), m)
	defer set.Close()
	if err := set.CheckCustom(ctx); err != nil {
		return err
	}
	data, err := m.Encode()
	if err != nil {
		return err
	}
	if err := s.checkWriter(ctx); err != nil {
		return err
	}
	s.exposed = true
	err = s.dir.Put(ctx, s.attempt.Manifest(), data)
	if err == nil {
		err = s.checkWriter(ctx)
	}
	// A successor may have restored a whole checkpoint, so that stays. It may also have collected
	// the files as leftovers just before the manifest appeared.
	if errors.Is(err, ErrFenced) && s.lostFiles(ctx, m) {
		s.exposed = false
	}
	return err
}

func (s *save) checkWriter(ctx context.Context) error {
	if err := s.dir.Check(ctx, s.Epoch); err != nil {
		return err
	}
	return s.generation.lock.Err()
}

func (s *save) lostFiles(ctx context.Context, m *manifest.Manifest) bool {
	return slices.ContainsFunc(m.Files, func(file manifest.File) bool {
		present, err := s.dir.Has(ctx, s.attempt.Folder()+"/"+file.Name)
		return err == nil && !present
	})
}
