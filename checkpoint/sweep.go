package checkpoint

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/waypost/waypost/checkpoint/internal/outdir"
	"github.com/waypost/waypost/checkpoint/internal/parallel"
	"github.com/waypost/waypost/storage"
)

// Swept lists what was deleted.
type Swept struct {
	Checkpoints []Info `json:"checkpoints"`
	// Leftovers are the URLs of folders of saves that never committed.
	Leftovers []string `json:"leftovers"`
}

// recent is how many of the newest attempts every sweep reads. What it knows of older ones may come
// from an earlier sweep or from their names, so that a save does not slow down as they pile up.
const recent = 64

// sweeper deletes from an output whose lock is held, or only looks in a dry run.
type sweeper struct {
	dir    outdir.Dir
	keep   Keep
	logger *slog.Logger
	dryRun bool
	latest atomic.Pointer[outdir.Attempt] // to have committed

	mu     sync.Mutex
	known  map[outdir.Attempt]Info // from the last sweep
	sound  map[outdir.Attempt]bool // verified, or just written
	clean  outdir.Attempt          // the last commit after which nothing was left to delete
	warned bool
}

func newSweeper(dir outdir.Dir, keep Keep, logger *slog.Logger) *sweeper {
	return &sweeper{dir: dir, keep: keep, logger: logger, sound: map[outdir.Attempt]bool{}}
}

// afterCommit sweeps what is older than the attempt just committed. Later ones may be in flight.
func (s *sweeper) afterCommit(ctx context.Context, committed outdir.Attempt, epoch outdir.Epoch) (swept Swept, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if *s.latest.Load() != committed {
		return swept, nil // a later commit's sweep is waiting
	}
	if !s.keep.all() || s.clean.Epoch != committed.Epoch || s.clean.Sequence != committed.Sequence-1 {
		s.sound[committed] = true
		swept, err = s.sweep(ctx, &committed, func() error { return s.dir.Check(ctx, epoch) })
		delete(s.sound, committed) // by the next sweep it has had time to decay
	}
	if err == nil && s.clean.Epoch != committed.Epoch {
		err = s.dir.DropEarlier(ctx, epoch)
	}
	if err == nil {
		s.clean = committed
	}
	return swept, err
}

// sweep deletes expired checkpoints, leftovers and stale marks, up to the attempt just committed if
// there is one. It asks allowed before each batch of deletions.
func (s *sweeper) sweep(ctx context.Context, committed *outdir.Attempt, allowed func() error) (Swept, error) {
	swept := Swept{Checkpoints: []Info{}, Leftovers: []string{}}
	later := func(a outdir.Attempt) bool { return committed != nil && a.Compare(*committed) > 0 }
	attempts, err := s.dir.Attempts(ctx)
	if err != nil {
		return swept, err
	}
	c, err := s.survey(ctx, slices.DeleteFunc(attempts, later), committed == nil)
	if err != nil {
		return swept, err
	}
	expired, err := s.choose(ctx, c.entries)
	if err != nil {
		return swept, err
	}
	s.checkMetric(c.entries, expired)
	for batch := range slices.Chunk(expired, outdir.Batch) {
		retired, err := s.retire(ctx, batch, allowed)
		if swept.Checkpoints = append(swept.Checkpoints, retired...); err != nil {
			return swept, err
		}
	}
	for batch := range slices.Chunk(c.unfinished, outdir.Batch) {
		collected, err := s.collect(ctx, batch, allowed)
		if swept.Leftovers = append(swept.Leftovers, collected...); err != nil {
			return swept, err
		}
	}
	for _, mark := range c.marks {
		stale := mark.Expired || mark.Kind == outdir.Deleting || c.find(mark.Attempt) == nil
		if !s.dryRun && !later(mark.Attempt) && stale {
			err = errors.Join(err, s.dir.Delete(ctx, mark.Name))
		}
	}
	return swept, err
}

// survey scans attempts. Unless it is to be thorough, it skips the old ones that it has read before,
// and those that the rules keep whatever their manifests say.
func (s *sweeper) survey(ctx context.Context, attempts []outdir.Attempt, thorough bool) (contents, error) {
	skipped := map[outdir.Attempt]Info{}
	for i := 0; i < len(attempts)-recent && !thorough; i++ {
		a := attempts[i]
		stays := s.keep.all() || s.keep.Best == 0 && s.keep.multiple(a.Step) && i < len(attempts)-recent-s.keep.Last
		if info, known := s.known[a]; known {
			skipped[a] = info
		} else if stays {
			skipped[a] = Info{Step: a.Step, URL: s.dir.URL(a.Folder())}
		}
	}
	c, err := scan(ctx, s.dir, attempts, skipped)
	if err == nil && len(skipped) > 0 && len(c.unfinished) >= recent/2 {
		return s.survey(ctx, attempts, true) // so long a run of dead saves may reach further back
	}
	var read []*entry
	s.known = make(map[outdir.Attempt]Info, len(c.entries))
	for i := range c.entries {
		if e := &c.entries[i]; e.Problem == "" && !e.Time.IsZero() {
			read, s.known[e.attempt] = append(read, e), e.Info
		}
	}
	for _, e := range s.keep.best(read) {
		delete(s.known, e.attempt) // others are deleted in its favour
	}
	return c, err
}

// retire deletes a batch of checkpoints, but for those that have been pinned or opened meanwhile.
func (s *sweeper) retire(ctx context.Context, batch []entry, allowed func() error) (retired []Info, err error) {
	attempts, fates := make([]outdir.Attempt, len(batch)), slices.Repeat([]outdir.Kind{outdir.Deleting}, len(batch))
	for i, e := range batch {
		attempts[i] = e.attempt
	}
	if !s.dryRun {
		fates, err = s.dir.Retire(ctx, attempts, allowed)
	}
	for i, fate := range fates {
		if fate == outdir.Deleting {
			retired = append(retired, batch[i].Info)
			delete(s.known, attempts[i]) // other files may keep its folder
		}
	}
	return retired, err
}

// collect deletes a batch of leftovers, and returns the URLs of those that held anything of a save.
func (s *sweeper) collect(ctx context.Context, batch []outdir.Attempt, allowed func() error) (urls []string, err error) {
	removed := slices.Repeat([]bool{s.dryRun}, len(batch))
	if !s.dryRun {
		if err := allowed(); err != nil {
			return nil, err
		}
		err = parallel.Each(ctx, len(batch), len(batch), func(ctx context.Context, i int) error {
			found, err := s.dir.Remove(ctx, batch[i])
			removed[i] = found && err == nil
			return err
		})
	}
	for i, attempt := range batch {
		if removed[i] {
			urls = append(urls, s.dir.URL(attempt.Folder()))
		}
	}
	return urls, err
}

// checkMetric warns, once, of deleting by a metric that no checkpoint has: it may be misspelt.
func (s *sweeper) checkMetric(entries, expired []entry) {
	has := func(e entry) bool { _, has := e.Metrics[s.keep.Metric]; return has }
	if s.keep.Best > 0 && len(expired) > 0 && !s.warned && !slices.ContainsFunc(entries, has) {
		s.warned = true
		s.logger.Warn("no checkpoint has the metric that the best are kept by, so none is kept for it", "metric", s.keep.Metric)
	}
}

// choose applies the rules, after making sure that what they leave can be restored.
func (s *sweeper) choose(ctx context.Context, entries []entry) ([]entry, error) {
	for {
		expired, anchors := s.keep.expired(entries)
		i := slices.IndexFunc(anchors, func(e *entry) bool { return !s.sound[e.attempt] })
		if len(expired) == 0 || i < 0 {
			return expired, nil
		}
		switch e, err := anchors[i], s.verify(ctx, anchors[i].attempt); {
		case err == nil:
			s.sound[e.attempt] = true
		case errors.Is(err, ErrDamaged):
			e.Problem = "it is damaged"
			s.markDamaged(ctx, e.attempt, err)
		case errors.Is(err, ErrRemoved), errors.Is(err, storage.ErrNotExist):
			e.Problem, e.unreadable = "it has been deleted", true
		default:
			return nil, err
		}
	}
}

func (s *sweeper) verify(ctx context.Context, attempt outdir.Attempt) error {
	r, err := placeOf(s.dir, attempt).open(ctx)
	if err != nil {
		return err
	}
	defer r.Close()
	return r.Verify(ctx, nil)
}

// markDamaged reports damage, and records it so that retention never relies on that checkpoint.
func (s *sweeper) markDamaged(ctx context.Context, attempt outdir.Attempt, damage error) {
	if !s.dryRun {
		damage = errors.Join(damage, s.dir.Mark(ctx, attempt, outdir.Damaged))
	}
	s.logger.Error("a checkpoint is damaged; passing over it", "step", attempt.Step, "error", damage)
}
