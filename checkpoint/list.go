package checkpoint

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/outdir"
	"github.com/waypost/waypost/checkpoint/internal/parallel"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage"
)

// Metric is a float64 that stays valid JSON: NaN and the infinities become strings.
type Metric = manifest.Metric

// Info describes a checkpoint.
type Info struct {
	Step int64  `json:"step"`
	URL  string `json:"url"`
	// Bytes is the size of the data files.
	Bytes  int64     `json:"bytes"`
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"`
	// Epoch and Sequence give the commit order. They are 0 in a folder that has been renamed.
	Epoch    int64         `json:"epoch"`
	Sequence int64         `json:"sequence"`
	Mesh     sharding.Mesh `json:"mesh"`
	// Finite says that no tensor and no metric holds a NaN or an infinity.
	Finite  bool              `json:"finite"`
	Metrics map[string]Metric `json:"metrics,omitempty"`
	// Pinned and Problem are set in listings and by Open. Problem says why the manifest cannot be read, which
	// leaves only Step, URL, Epoch and Sequence known, or that damage has been found before.
	Pinned  bool   `json:"pinned"`
	Problem string `json:"problem,omitempty"`
}

func newInfo(url string, attempt outdir.Attempt, s manifest.Summary) Info {
	return Info{
		Step: s.Step, URL: url, Bytes: s.Bytes, Reason: s.Reason, Time: s.Time,
		Epoch: attempt.Epoch, Sequence: attempt.Sequence, Mesh: s.Mesh, Finite: s.Finite, Metrics: s.Metrics,
	}
}

// List returns the checkpoints in out, in commit order. It reads only the start of each manifest.
// A checkpoint's own folder lists as that one.
func List(ctx context.Context, out string) ([]Info, error) {
	infos, _, err := Survey(ctx, out)
	return infos, err
}

// Survey is List, and also returns the URLs of the manifests that folders in out lack. Each such
// folder is a save in progress or one that died. A checkpoint that has lost its manifest is not among
// them: it is listed, with a Problem.
func Survey(ctx context.Context, out string) (infos []Info, missing []string, err error) {
	store, err := storage.Open(ctx, out)
	if err != nil {
		return nil, nil, err
	}
	defer store.Close()
	dir := outdir.Dir{Store: store}
	if lone, err := dir.IsCheckpoint(ctx); err != nil {
		return nil, nil, err
	} else if !lone {
		return list(ctx, dir, math.MaxInt, nil)
	}
	_, name := storage.Split(dir.URL(""))
	attempt, _ := outdir.Parse(name)
	e, err := readEntry(ctx, dir, "", attempt)
	return []Info{e.Info}, nil, err
}

func list(ctx context.Context, dir outdir.Dir, n int, known []Info) (infos []Info, missing []string, err error) {
	attempts, err := dir.Attempts(ctx)
	if err != nil {
		return nil, nil, err
	}
	attempts = attempts[len(attempts)-min(max(n, 0), len(attempts)):]
	skipped := make(map[outdir.Attempt]Info, len(known))
	for _, info := range known {
		if info.Problem == "" {
			skipped[outdir.Attempt{Step: info.Step, Epoch: info.Epoch, Sequence: info.Sequence}] = info
		}
	}
	for _, attempt := range attempts[max(len(attempts)-recent, 0):] {
		delete(skipped, attempt)
	}
	c, err := scan(ctx, dir, attempts, skipped)
	infos = make([]Info, 0, len(c.entries))
	for _, e := range c.entries {
		infos = append(infos, e.Info)
	}
	for _, attempt := range c.unfinished {
		missing = append(missing, dir.URL(attempt.Manifest()))
	}
	return infos, missing, err
}

// Recent returns the checkpoints among the last n saves in an open output, in commit order. It is for
// a caller that asks again and again: known is its last answer, whose older manifests are not read again.
func Recent(ctx context.Context, store storage.Store, n int, known []Info) ([]Info, error) {
	infos, _, err := list(ctx, outdir.Dir{Store: store}, n, known)
	return infos, err
}

// entry is a checkpoint as retention sees it.
type entry struct {
	Info
	attempt    outdir.Attempt
	unreadable bool // nothing is known of it
	reading    bool
}

// contents is what an output holds, oldest first.
type contents struct {
	entries    []entry
	unfinished []outdir.Attempt
	marks      []outdir.Mark
}

// scanners is how many manifests are read at once. A bucket's are each a round trip away.
func scanners(dir outdir.Dir) int {
	if storage.IsLocal(dir.URL("")) {
		return 32
	}
	return 96
}

// scan reads the manifests of attempts, but for those in known, and then the marks.
func scan(ctx context.Context, dir outdir.Dir, attempts []outdir.Attempt, known map[outdir.Attempt]Info) (c contents, err error) {
	entries := make([]entry, len(attempts))
	err = parallel.Each(ctx, scanners(dir), len(attempts), func(ctx context.Context, i int) (err error) {
		if info, ok := known[attempts[i]]; ok {
			entries[i] = entry{Info: info, attempt: attempts[i]}
		} else {
			entries[i], err = readEntry(ctx, dir, attempts[i].Folder(), attempts[i])
		}
		return err
	})
	if err != nil {
		return c, err
	}
	if c.marks, err = dir.Marks(ctx); err != nil {
		return c, err
	}
	marked := outdir.Live(c.marks)
	for i, e := range entries {
		kinds := marked[attempts[i]]
		if e.URL == "" && !slices.Contains(kinds, outdir.Pinned) {
			c.unfinished = append(c.unfinished, attempts[i])
			continue
		} else if e.URL == "" {
			e = lostEntry(dir, attempts[i])
		}
		e.apply(kinds)
		c.entries = append(c.entries, e)
	}
	return c, nil
}

// lostEntry describes a checkpoint that has lost its manifest. Its trace or a pin shows that it had one.
func lostEntry(dir outdir.Dir, attempt outdir.Attempt) entry {
	info := newInfo(dir.URL(attempt.Folder()), attempt, manifest.Summary{Step: attempt.Step})
	info.Problem = lostManifest(dir, attempt).Error()
	return entry{Info: info, attempt: attempt, unreadable: true}
}

// readEntry returns the zero entry if the attempt has not committed.
func readEntry(ctx context.Context, dir outdir.Dir, folder string, attempt outdir.Attempt) (entry, error) {
	summary, err := dir.Summary(ctx, folder)
	e := entry{Info: newInfo(dir.URL(folder), attempt, summary), attempt: attempt}
	switch {
	case errors.Is(err, storage.ErrNotExist):
		if lost, err := dir.Lost(ctx, attempt); !lost {
			return entry{}, err
		}
		return lostEntry(dir, attempt), nil
	case errors.Is(err, ErrDamaged), errors.Is(err, ErrNewer):
		e.Step, e.Problem, e.unreadable = attempt.Step, err.Error(), true
		return e, nil
	}
	return e, err
}

func (c *contents) find(attempt outdir.Attempt) *entry {
	i, found := slices.BinarySearchFunc(c.entries, attempt, func(e entry, a outdir.Attempt) int { return e.attempt.Compare(a) })
	if !found {
		return nil
	}
	return &c.entries[i]
}

func (e *entry) apply(marks []outdir.Kind) {
	e.Pinned, e.reading = slices.Contains(marks, outdir.Pinned), slices.Contains(marks, outdir.Reading)
	if e.Problem == "" && slices.Contains(marks, outdir.Damaged) {
		e.Problem = "it was found to be damaged"
	}
}
