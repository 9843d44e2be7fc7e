package storagetest

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/waypost/waypost/storage"
	"github.com/waypost/waypost/storage/internal/probe"
)

// A Store is one process's view of a Disk.
type Store struct {
	storage.Store
	disk *Disk

	// Guarded by disk.mu.
	fault  Fault
	count  int
	killed bool
	locks  []storage.Lock
}

// Open starts a process on the disk.
func (d *Disk) Open() *Store {
	inner, err := storage.Open(context.Background(), d.dir)
	if err != nil {
		panic(err) // an absolute path always opens
	}
	s := &Store{Store: inner, disk: d}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stores = append(d.stores, s)
	return s
}

// Inject replaces the store's fault, with none if nil, and restarts its count of calls.
func (s *Store) Inject(fault Fault) {
	s.disk.mu.Lock()
	defer s.disk.mu.Unlock()
	s.fault, s.count = fault, 0
}

// Count returns the number of calls since the last Inject. A sweep is over when it stays below
// the number of the call to fail.
func (s *Store) Count() int {
	s.disk.mu.Lock()
	defer s.disk.mu.Unlock()
	return s.count
}

// Kill ends the process: its locks are freed and it can change nothing more, not even to clean
// up. What it wrote stays, synced or not.
func (s *Store) Kill() {
	s.disk.mu.Lock()
	defer s.disk.mu.Unlock()
	s.kill()
}

func (s *Store) kill() {
	s.killed = true
	for _, lock := range s.locks {
		_ = lock.Release()
	}
}

func (s *Store) hook(call probe.Call, run func() error) error {
	name, _ := filepath.Rel(s.disk.dir, call.Path)
	s.disk.mu.Lock()
	s.count++
	op, fault := Op{s.count, call.Op, name}, s.fault
	s.disk.mu.Unlock()

	var injected error
	if fault != nil {
		injected = fault(op)
	}

	s.disk.mu.Lock()
	defer s.disk.mu.Unlock()
	if s.killed {
		return ErrKilled
	}
	if injected == nil {
		return s.disk.apply(call, run)
	}
	if lost, ok := errors.AsType[lostReply](injected); ok {
		if err := s.disk.apply(call, run); err != nil {
			return err
		}
		injected = lost.error
	}
	if errors.Is(injected, ErrKilled) {
		s.kill()
	}
	return injected
}

// Create implements storage.Store.
func (s *Store) Create(ctx context.Context, name string, layout storage.Layout) (storage.Writer, error) {
	return s.Store.Create(probe.With(ctx, s.hook), name, layout)
}

// Put implements storage.Store.
func (s *Store) Put(ctx context.Context, name string, data []byte) error {
	return s.Store.Put(probe.With(ctx, s.hook), name, data)
}

// Clone implements storage.Store.
func (s *Store) Clone(ctx context.Context, src, dst string) error {
	return s.Store.Clone(probe.With(ctx, s.hook), src, dst)
}

// Open implements storage.Store.
func (s *Store) Open(ctx context.Context, name string) (storage.Reader, error) {
	return s.Store.Open(probe.With(ctx, s.hook), name)
}

// Stat implements storage.Store.
func (s *Store) Stat(ctx context.Context, name string) (storage.Info, error) {
	return s.Store.Stat(probe.With(ctx, s.hook), name)
}

// List implements storage.Store.
func (s *Store) List(ctx context.Context, dir string) ([]storage.Info, error) {
	return s.Store.List(probe.With(ctx, s.hook), dir)
}

// Walk implements storage.Store.
func (s *Store) Walk(ctx context.Context, dir string) ([]storage.Info, error) {
	return s.Store.Walk(probe.With(ctx, s.hook), dir)
}

// Delete implements storage.Store.
func (s *Store) Delete(ctx context.Context, name string) error {
	return s.Store.Delete(probe.With(ctx, s.hook), name)
}

// Lock implements storage.Store. It is not counted and takes no faults.
func (s *Store) Lock(ctx context.Context, holder string) (storage.Lock, error) {
	s.disk.mu.Lock()
	defer s.disk.mu.Unlock()
	if s.killed {
		return nil, ErrKilled
	}
	lock, err := s.Store.Lock(ctx, holder)
	if err == nil {
		s.locks = append(s.locks, lock)
	}
	return lock, err
}
