// Package load finds the stored boxes of a checkpoint's tensors and reads from them in parallel.
package load

import (
	"context"
	"errors"
	"fmt"
	"path"
	"runtime"
	"sync"

	"github.com/waypost/waypost/checkpoint/internal/datafile"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/parallel"
	"github.com/waypost/waypost/storage"
)

// maxOpen is the number of files that stay open between reads.
const maxOpen = 128

// ErrRemoved means that a checkpoint was deleted while it was being read.
var ErrRemoved = errors.New("the checkpoint was deleted while it was being read")

// Set is the files of one checkpoint. Headers are read when first needed. It is safe for concurrent use.
type Set struct {
	*manifest.Manifest
	ctx       context.Context // governs open files
	store     storage.Store
	dir       string
	remote    bool
	committed bool // the manifest was read from the store
	foreign   bool
	byRank    map[int][]int
	files     []lazyFile

	mu   sync.Mutex
	open map[int]storage.Reader

	batches batches
	slots   chan struct{} // bounds the reads of all calls together, and so their buffers

	indexing sync.Mutex
	custom   map[string][]Part // all boxes of Custom and foreign tensors; nil until needed
}

type lazyFile struct {
	sync.Mutex
	*datafile.File
}

// New returns the set that m describes in the folder dir.
func New(ctx context.Context, store storage.Store, dir string, m *manifest.Manifest) *Set {
	s := &Set{
		Manifest: m, ctx: ctx, store: store, dir: dir, remote: !storage.IsLocal(store.URL("")),
		byRank: map[int][]int{}, files: make([]lazyFile, len(m.Files)), open: map[int]storage.Reader{},
	}
	s.slots = make(chan struct{}, s.workers())
	for i, file := range m.Files {
		s.byRank[file.Rank] = append(s.byRank[file.Rank], i)
	}
	return s
}

// Open reads the manifest in the folder dir. If there is none, the error is storage.ErrNotExist.
func Open(ctx context.Context, store storage.Store, dir string) (*Set, error) {
	name := path.Join(dir, manifest.Name)
	data, err := storage.ReadFile(ctx, store, name, manifest.MaxSize)
	if errors.Is(err, storage.ErrTooLarge) {
		err = manifest.Damaged(store.URL(name), "it has more than %d bytes", manifest.MaxSize)
	}
	if err != nil {
		return nil, err
	}
	m, err := manifest.Decode(store.URL(name), data)
	if err != nil {
		return nil, err
	}
	s := New(ctx, store, dir, m)
	s.committed = true
	return s, nil
}

// Close closes the files, but not the store.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.open {
		_ = r.Close() // nothing was written
	}
	clear(s.open)
}

// URL returns the address of a file in the set's folder.
func (s *Set) URL(name string) string { return s.store.URL(path.Join(s.dir, name)) }

// Inconsistent reports that the manifest does not fit the files.
func (s *Set) Inconsistent(format string, args ...any) error {
	return manifest.Damaged(s.URL(manifest.Name), format, args...)
}

func (s *Set) workers() int {
	if s.remote {
		return 12
	}
	return min(2*runtime.GOMAXPROCS(0), 12)
}

// use calls read with file i open.
func (s *Set) use(i int, read func(storage.Reader) error) error {
	s.mu.Lock()
	r := s.open[i]
	s.mu.Unlock()
	if r != nil {
		return read(r)
	}
	r, err := s.store.Open(s.ctx, path.Join(s.dir, s.Files[i].Name))
	if errors.Is(err, storage.ErrNotExist) {
		return manifest.Damaged(s.URL(s.Files[i].Name), "it is missing")
	} else if err != nil {
		return err
	}
	s.mu.Lock()
	if s.open[i] == nil && len(s.open) < maxOpen {
		s.open[i] = r
	} else {
		defer r.Close()
	}
	s.mu.Unlock()
	return read(r)
}

func (s *Set) header(i int) (_ *datafile.File, err error) {
	file := &s.files[i]
	file.Lock()
	defer file.Unlock()
	if file.File == nil {
		err = s.use(i, func(r storage.Reader) (err error) {
			file.File, err = datafile.Open(r, s.URL(s.Files[i].Name), s.Files[i])
			return err
		})
	}
	return file.File, err
}

// headers makes sure that the headers of the given files have been read.
func (s *Set) headers(ctx context.Context, files []int) error {
	return s.explain(ctx, parallel.Each(ctx, s.workers(), len(files), func(_ context.Context, i int) error {
		_, err := s.header(files[i])
		return err
	}))
}

// explain tells damage from deletion, which takes the manifest first.
func (s *Set) explain(ctx context.Context, err error) error {
	if s.committed && errors.Is(err, manifest.ErrDamaged) {
		if _, gone := s.store.Stat(ctx, path.Join(s.dir, manifest.Name)); errors.Is(gone, storage.ErrNotExist) {
			return fmt.Errorf("%s: %w", s.store.URL(s.dir), ErrRemoved)
		}
	}
	return err
}
