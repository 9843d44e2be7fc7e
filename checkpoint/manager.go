package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/waypost/waypost/checkpoint/internal/outdir"
	"github.com/waypost/waypost/checkpoint/internal/stage"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage"
)

// Options configure a Manager. The zero value suits a lone process that keeps everything.
type Options struct {
	// Group connects the job's hosts; nil for a lone process.
	Group Group
	// Mesh arranges the job's ranks. By default each host is one rank of the axis "data".
	Mesh sharding.Mesh
	Keep Keep
	// StartOver allows a first save beside checkpoints that the job has not restored.
	StartOver bool
	// Compress stores floats losslessly in less space, in files that only waypost reads.
	Compress bool
	// Timeout bounds each wait for the other hosts, which includes their writing. Default: 30 minutes.
	Timeout time.Duration
	// Holder describes this job to another that finds the output busy. Default: process and host.
	Holder string
	// Run, if set, is a part of Holder that all hosts of this run of the job share, and no other job
	// has. The output is then not busy if its holder is a host that the Group has since dropped.
	Run string
	// Logger is told of damaged checkpoints and failed clean-ups. Default: slog.Default().
	Logger *slog.Logger
	// Store, if set, is used instead of opening the output's URL, and is left open.
	Store storage.Store
}

// Ranks is the state of a host that holds several ranks: each rank's tree, by rank.
// Any other state is that of one rank, whose number is the host's index.
type Ranks map[int]any

// Manager is the writer of one job's output. With a Group, every host has one, and all make the
// same calls of Join, Restore, Save, SaveAsync and Begin in the same order, one at a time.
type Manager struct {
	options Options
	dir     outdir.Dir
	sweeper *sweeper
	staging stage.Buffer
	history history
	listed  atomic.Pointer[[]Info] // those of the last List that retention never deletes

	mu         sync.Mutex
	lock       storage.Lock // held by host 0
	generation *generation  // nil after a failed Join
	pending    []*Pending   // in flight, or failed without anyone having been told
	continues  bool         // the state follows on from the checkpoints in the output
	closed     bool
}

// generation is the manager's place in one Group.
type generation struct {
	group    Group
	mesh     sharding.Mesh
	timeout  time.Duration
	lock     storage.Lock
	Epoch    outdir.Epoch
	Occupied bool // the output held checkpoints when the epoch was claimed

	// Guarded by Manager.mu.
	saves, restores int64
	decided, done   <-chan struct{} // closed once the latest save has committed or failed, and has ended
}

func (g *generation) exchange(name string, number int64) *exchange {
	return &exchange{group: g.group, timeout: g.timeout, name: fmt.Sprint(name, "-", number)}
}

func (g *generation) host() int {
	index, _ := g.group.Host()
	return index
}

// NewManager makes this job the writer of out, a folder or gs://bucket/prefix. It fails if out is
// busy, unwritable or not shared by all hosts. It changes no checkpoint.
func NewManager(ctx context.Context, out string, options Options) (_ *Manager, err error) {
	if err := options.Keep.Validate(); err != nil {
		return nil, err
	}
	hostname, _ := os.Hostname() // only for the message
	options.Holder = cmp.Or(options.Holder, fmt.Sprintf("process %d on %s", os.Getpid(), hostname))
	options.Logger = cmp.Or(options.Logger, slog.Default())
	options.Timeout = cmp.Or(options.Timeout, 30*time.Minute)
	m := &Manager{options: options, dir: outdir.Dir{Store: options.Store}, continues: options.StartOver}
	if options.Store == nil {
		if m.dir.Store, err = storage.Open(ctx, out); err != nil {
			return nil, err
		}
	}
	m.sweeper = newSweeper(m.dir, options.Keep, options.Logger)
	if err := m.Join(ctx, options.Group, options.Mesh); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// Join moves the manager on to the job's next generation, whose hosts and mesh may differ; a host
// that is new to the job calls NewManager instead. It waits for saves in flight, then claims a new
// epoch, after which no earlier generation commits. Host 0 keeps its lock throughout.
func (m *Manager) Join(ctx context.Context, group Group, mesh sharding.Mesh) error {
	if err := m.settle(ctx); err != nil {
		return err
	}
	if group == nil {
		group = alone{}
	}
	host, hosts := group.Host()
	if mesh == nil {
		mesh = sharding.Mesh{{Name: "data", Size: hosts}}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return ErrClosed
	}
	m.generation = nil
	problem := mesh.Validate()
	if m.lock != nil && (host != 0 || m.lock.Err() != nil) {
		problem, m.lock = errors.Join(problem, m.lock.Release()), nil
	}
	g := &generation{group: group, mesh: append(sharding.Mesh{}, mesh...), timeout: m.options.Timeout}
	x := g.exchange("join", 0)
	claim, err := agree(ctx, x, mesh.String(), problem, func(meshes []string) (*generation, error) { return m.claim(ctx, meshes) })
	if err == nil && hosts > 1 {
		err = vote(ctx, x, m.checkShared(ctx, host, claim.Epoch))
	}
	if err != nil {
		return fmt.Errorf("open %s for checkpoints: %w", m.URL(), err)
	}
	g.lock, g.Epoch, g.Occupied = m.lock, claim.Epoch, claim.Occupied
	m.generation = g
	return nil
}

func (m *Manager) claim(ctx context.Context, meshes []string) (_ *generation, err error) {
	for host, mesh := range meshes {
		if mesh != meshes[0] {
			return nil, fmt.Errorf("%w about the mesh: host 0 has %q and host %d has %q", ErrDiverged, meshes[0], host, mesh)
		}
	}
	if m.lock == nil {
		if lone, err := m.dir.IsCheckpoint(ctx); err != nil {
			return nil, err
		} else if lone {
			return nil, fmt.Errorf("it is one checkpoint, not a job's output; to go on from it, "+
				"use the output that `waypost ckpt cp %q OUT` makes", m.URL())
		}
		lock, err := m.dir.Lock(ctx, m.options.Holder)
		if run := m.options.Run; run != "" && errors.Is(err, ErrBusy) && strings.Contains(err.Error(), run) {
			lock = m.dir.Inherit(m.options.Holder)
		} else if err != nil {
			return nil, err
		}
		m.lock = lock
	}
	epoch, attempts, err := m.dir.Claim(ctx)
	if err != nil {
		return nil, err
	}
	newest, err := m.dir.Newest(ctx, attempts)
	if err == nil && newest < 0 { // the writer before may have committed its first until it was fenced
		if attempts, err = m.dir.Attempts(ctx); err == nil {
			newest, err = m.dir.Newest(ctx, attempts)
		}
	}
	return &generation{Epoch: epoch, Occupied: newest >= 0}, err
}

func (m *Manager) checkShared(ctx context.Context, host int, epoch outdir.Epoch) error {
	if host == 0 {
		return nil
	}
	if shared, err := m.dir.Sees(ctx, epoch); err != nil {
		return err
	} else if !shared {
		return fmt.Errorf("%s here is not the folder that host 0 writes to; use a shared file system or a bucket", m.URL())
	}
	return m.dir.TryWrite(ctx, fmt.Sprint(epoch.Token, "-", host))
}

// current returns the generation. The caller holds m.mu.
func (m *Manager) current() (*generation, error) {
	switch {
	case m.closed:
		return nil, ErrClosed
	case m.generation == nil:
		return nil, errors.New("the checkpoint manager's last Join failed")
	}
	return m.generation, nil
}

// Continue declares that the job's state follows on from the checkpoints in the output though it
// was not restored from them, as when it stayed in memory. Like StartOver, it allows saves.
func (m *Manager) Continue() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.continues = true
}

// URL returns the output's absolute path or URL.
func (m *Manager) URL() string { return m.dir.URL("") }

// List returns the output's checkpoints in commit order. Calls share their Metrics, which must not be changed.
func (m *Manager) List(ctx context.Context) ([]Info, error) {
	var known []Info
	if last := m.listed.Load(); last != nil {
		known = *last
	}
	infos, _, err := list(ctx, m.dir, math.MaxInt, known)
	if keep := m.options.Keep; err == nil {
		m.listed.Store(new(slices.DeleteFunc(slices.Clone(infos), func(info Info) bool { return !keep.all() && !keep.multiple(info.Step) })))
	}
	return infos, err
}

// Close waits for saves in flight, and frees the output. It returns the error of any save that
// failed unnoticed, so a program that checks it cannot lose a checkpoint silently.
func (m *Manager) Close() error {
	err := m.Wait(context.Background())
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil
	}
	m.closed = true
	m.staging.Free()
	if m.lock != nil {
		err = errors.Join(err, m.lock.Release())
	}
	if m.options.Store == nil {
		err = errors.Join(err, m.dir.Close())
	}
	return err
}
