package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"path"
	"runtime"
	"sync/atomic"

	"github.com/waypost/waypost/checkpoint/internal/datafile"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/outdir"
	"github.com/waypost/waypost/checkpoint/internal/parallel"
	"github.com/waypost/waypost/checkpoint/internal/plan"
	"github.com/waypost/waypost/checkpoint/internal/replica"
)

// fileWriters is how many files a host writes at once.
const fileWriters = 4

// save is one host's part in one attempt.
type save struct {
	*Manager
	*generation
	*Pending
	SaveOptions
	attempt outdir.Attempt
	turn    <-chan struct{} // closed once the save before has been decided
	before  <-chan struct{} // closed once that one has ended
	decided chan struct{}

	finishCopy func() // set if the state is written while it is being copied

	plan    *plan.Plan
	written []datafile.Written // by plan.Files
	values  replica.Ledger
	cloned  atomic.Int64
	exposed bool // on host 0: the manifest may exist
}

func (s *save) describe(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("save step %d to %s: %w", s.attempt.Step, s.URL(), err)
}

// prepare does what must happen before the caller goes on. The caller holds s.mu.
func (s *save) prepare(ctx context.Context, state any, snapshot bool) (err error) {
	switch {
	case s.attempt.Step < 0:
		return errors.New("the step is negative")
	case s.Occupied && !s.continues:
		return fmt.Errorf("%w; restore first, ask to start over, or use another output", ErrNotRestored)
	}
	if s.plan, err = s.Manager.plan(s.generation, state); err != nil || !snapshot {
		return err
	}
	if err := s.digestCopies(ctx); err != nil {
		return err
	}
	if s.history.usable() == nil { // or else files might be cloned, which takes their data in one piece
		if s.finishCopy, err = s.staging.Race(s.plan.Files); err != nil || s.finishCopy != nil {
			return err
		}
	}
	return s.staging.Fill(ctx, s.plan.Files)
}

func (s *save) run(ctx context.Context, problem error) {
	defer close(s.Pending.done)
	defer s.cancel()
	if problem == nil {
		problem = s.write(ctx)
	}
	close(s.released)
	if s.turn != nil {
		<-s.turn
	}
	// A cancelled host still has to say so, or the others would wait for it.
	ctx = context.WithoutCancel(ctx)
	saved, err := s.commit(ctx, problem)
	if err == nil {
		s.history.record(s.attempt, s.plan.Files, s.written)
		s.Continue()
		s.trace(ctx)
	}
	close(s.decided)
	if s.host() == 0 {
		saved.Deleted = s.cleanUp(ctx, err)
	}
	if s.before != nil {
		<-s.before
	}
	if s.finishCopy != nil {
		s.mu.Lock()
		s.staging.Warm()
		s.finishCopy = nil
		s.mu.Unlock()
	}
	s.plan, s.saved, s.err = nil, saved, s.describe(err)
}

func (s *save) write(ctx context.Context) error {
	s.written = make([]datafile.Written, len(s.plan.Files))
	err := parallel.Each(ctx, fileWriters, len(s.written), func(ctx context.Context, i int) (err error) {
		file := &s.plan.Files[i]
		name := path.Join(s.attempt.Folder(), file.Name)
		if written, cloned := s.history.clone(ctx, s.dir, file, name); cloned {
			s.written[i] = written
			s.cloned.Add(written.Size)
			s.Progress(int64(file.Bytes))
			return nil
		}
		s.written[i], err = datafile.Write(ctx, s.dir, name, file.Items, s.Progress)
		return err
	})
	if err != nil {
		return err
	}
	for i, file := range s.plan.Files {
		for j, claim := range file.Claims {
			s.values.Add(file.Items[j].Name, claim.ID^s.written[i].Digests[j], claim.Seat)
		}
	}
	if err := s.digestCopies(ctx); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// digestCopies enters the boxes that other replicas write into the comparison, and lets go of them.
func (s *save) digestCopies(ctx context.Context) error {
	copies, digests := s.plan.Copies, make([]uint64, len(s.plan.Copies))
	s.plan.Copies = nil
	err := parallel.Each(ctx, runtime.GOMAXPROCS(0), len(copies), func(_ context.Context, i int) error {
		digests[i] = datafile.Digest(copies[i].Data)
		return nil
	})
	for i, c := range copies {
		s.values.Add(c.Name, c.ID^digests[i], c.Seat)
	}
	return err
}

func listing(file *plan.File, written datafile.Written) manifest.File {
	return manifest.File{
		Name: file.Name, Size: written.Size, Header: written.Header, Checksum: written.Checksum,
		Rank: file.Rank, Tensors: file.Tensors,
	}
}

// trace lets a later loss of the manifest be told from a save that died. The commit stands without it.
func (s *save) trace(ctx context.Context) {
	if s.host() != 0 {
		return
	}
	s.sweeper.latest.Store(new(s.attempt))
	if err := s.dir.Trace(ctx, s.attempt); err != nil {
		s.options.Logger.Warn("could not leave a trace of the commit beside its manifest", "error", err)
	}
}

// cleanUp deletes what retention allows after a commit, or this attempt's files after a failure.
func (s *save) cleanUp(ctx context.Context, failure error) (deleted []Info) {
	var err error
	if failure == nil {
		var swept Swept
		swept, err = s.sweeper.afterCommit(ctx, s.attempt, s.Epoch)
		deleted = swept.Checkpoints
	} else if !s.exposed {
		_, err = s.dir.Remove(ctx, s.attempt)
	}
	if err != nil {
		s.options.Logger.Warn("could not delete old checkpoint files; the next save tries again", "error", err)
	}
	return deleted
}
