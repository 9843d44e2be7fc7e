package checkpoint

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/waypost/waypost/checkpoint/internal/load"
	"github.com/waypost/waypost/checkpoint/internal/outdir"
)

// Swept lists what was deleted.
type Swept struct {
	Checkpoints []Info `json:"checkpoints"`
	// Leftovers are the URLs of folders of saves that never committed.
	Leftovers []string `json:"leftovers"`
}

// sweeper deletes from an output whose lock is held.
type sweeper struct {
	dir    outdir.Dir
	keep   Keep
	logger *slog.Logger
	dryRun bool

	mu     sync.Mutex
	known  map[outdir.Attempt]Info // old ones that stay for good, which would make each sweep slower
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
	if !s.keep.all() || s.clean.Epoch != committed.Epoch || s.clean.Sequence != committed.Sequence-1 {
		s.sound[committed] = true
		swept, err = s.sweep(ctx, func(a outdir.Attempt) bool { return a.Compare(committed) <= 0 },
			func() error { return s.dir.Check(ctx, epoch) })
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

// sweep deletes expired checkpoints, leftovers and stale marks among the attempts in view.
// It asks allowed before each deletion.
func (s *sweeper) sweep(ctx context.Context, inView func(outdir.Attempt) bool, allowed func() error) (Swept, error) {
	swept := Swept{Checkpoints: []Info{}, Leftovers: []string{}}
	c, expired, err := s.choose(ctx, inView)
	if err != nil {
		return swept, err
	}
	s.checkMetric(c.entries, expired)
	remove := func(attempt outdir.Attempt) (bool, error) {
		if err := allowed(); err != nil || s.dryRun {
			return s.dryRun, err
		}
		return s.dir.Remove(ctx, attempt)
	}
	for _, e := range expired {
		if !s.dryRun {
			if held, err := s.dir.Retire(ctx, e.attempt, allowed); err != nil {
				return swept, err
			} else if held != "" {
				continue
			}
		}
		swept.Checkpoints = append(swept.Checkpoints, e.Info)
	}
	for _, attempt := range c.unfinished {
		if removed, err := remove(attempt); err != nil {
			return swept, err
		} else if removed {
			swept.Leftovers = append(swept.Leftovers, s.dir.URL(attempt.Folder()))
		}
	}
	for _, mark := range c.marks {
		stale := mark.Expired || mark.Kind == outdir.Deleting || c.find(mark.Attempt) == nil
		if !s.dryRun && inView(mark.Attempt) && stale {
			err = errors.Join(err, s.dir.Delete(ctx, mark.Name))
		}
	}
	return swept, err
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
func (s *sweeper) choose(ctx context.Context, inView func(outdir.Attempt) bool) (contents, []entry, error) {
	damaged := map[outdir.Attempt]bool{}
	for {
		c, err := scan(ctx, s.dir, s.known)
		if err != nil {
			return c, nil, err
		}
		c.entries = slices.DeleteFunc(c.entries, func(e entry) bool { return !inView(e.attempt) })
		c.unfinished = slices.DeleteFunc(c.unfinished, func(a outdir.Attempt) bool { return !inView(a) })
		s.known = make(map[outdir.Attempt]Info, len(c.entries))
		for i, e := range c.entries {
			if damaged[e.attempt] {
				c.entries[i].Problem = "it is damaged"
			} else if e.Problem == "" && s.keep.forever(&e) && i < len(c.entries)-s.keep.Last {
				s.known[e.attempt] = e.Info
			}
		}
		expired, anchors := s.keep.expired(c.entries)
		i := slices.IndexFunc(anchors, func(e *entry) bool { return !s.sound[e.attempt] })
		if len(expired) == 0 || i < 0 {
			return c, expired, nil
		}
		// Verifying takes a while, so the marks are read again afterwards.
		attempt := anchors[i].attempt
		if err := s.verify(ctx, attempt); errors.Is(err, ErrDamaged) {
			damaged[attempt] = true
			s.markDamaged(ctx, attempt, err)
		} else if err != nil {
			return c, nil, err
		} else {
			s.sound[attempt] = true
		}
	}
}

func (s *sweeper) verify(ctx context.Context, attempt outdir.Attempt) error {
	set, err := load.Open(ctx, s.dir, attempt.Folder())
	if err != nil {
		return missingManifest(s.dir.URL(attempt.Manifest()), err)
	}
	defer set.Close()
	return set.Verify(ctx, nil)
}

// markDamaged reports damage, and records it so that retention never relies on that checkpoint.
func (s *sweeper) markDamaged(ctx context.Context, attempt outdir.Attempt, damage error) {
	if !s.dryRun {
		damage = errors.Join(damage, s.dir.Mark(ctx, attempt, outdir.Damaged))
	}
	s.logger.Error("a checkpoint is damaged; passing over it", "step", attempt.Step, "error", damage)
}
