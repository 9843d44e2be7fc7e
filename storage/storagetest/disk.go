// Package storagetest tries programs against storage faults.
//
// A [Disk] runs the real local store in a folder and stands between it and each system call. A
// test can fail or hold any call, kill the process that makes it, or cut the power, which drops
// whatever had not been synced.
package storagetest

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/waypost/waypost/storage/internal/probe"
)

// A Disk is a folder that knows which of its changes are durable. Changes made behind its back,
// with package os, count as durable.
type Disk struct {
	// Reflinks makes Clone work on any file system. Set it before the first Open.
	Reflinks bool

	dir     string
	mu      sync.Mutex
	stores  []*Store
	dirty   map[string]bool // files with unsynced contents
	pending []change        // unsynced changes to folders, oldest first
}

// A change adds or removes one entry of a folder.
type change struct {
	path string
	undo func() error
}

// NewDisk returns a disk in dir, an absolute path that need not exist.
func NewDisk(dir string) *Disk {
	return &Disk{dir: filepath.Clean(dir), dirty: map[string]bool{}}
}

// Dir returns the disk's folder.
func (d *Disk) Dir() string { return d.dir }

// Crash cuts the power: every open Store is killed and all that was not synced is lost.
func (d *Disk) Crash() error { return d.crash(func() bool { return true }) }

// CrashPartly is like Crash, but each unsynced change survives or not as the seed decides, in no
// particular order. A file may keep its name and length and lose some of its contents.
func (d *Disk) CrashPartly(seed uint64) error {
	random := rand.New(rand.NewPCG(seed, 0))
	return d.crash(func() bool { return random.IntN(2) == 0 })
}

func (d *Disk) crash(lose func() bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var errs []error
	for _, store := range d.stores {
		store.kill()
	}
	for _, path := range slices.Sorted(maps.Keys(d.dirty)) {
		if data, err := os.ReadFile(path); err == nil && lose() {
			if clear(data[len(data)/2:]); lose() {
				data = nil
			}
			errs = append(errs, os.WriteFile(path, data, 0o666))
		}
	}
	for _, change := range slices.Backward(d.pending) {
		if !lose() {
			continue
		}
		// The entry's folder may itself be gone, or the name taken by a change that survived.
		if err := change.undo(); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) {
			errs = append(errs, err)
		}
	}
	d.stores, d.pending, d.dirty = nil, nil, map[string]bool{}
	return errors.Join(errs...)
}

// apply runs a call and records what it leaves unsynced. Syncs are only recorded, which keeps
// sweeps quick. The caller holds d.mu.
func (d *Disk) apply(call probe.Call, run func() error) error {
	switch call.Op {
	case probe.Sync:
		delete(d.dirty, call.Path)
		return nil
	case probe.SyncDir:
		d.pending = slices.DeleteFunc(d.pending, func(c change) bool { return filepath.Dir(c.path) == call.Path })
		_, err := os.Stat(call.Path)
		return err
	case probe.Mkdir:
		return d.mkdir(call.Path, run)
	case probe.Remove:
		return d.remove(call.Path, run)
	case probe.Rename:
		dirty := d.dirty[call.From]
		if err := d.remove(call.From, run); err != nil {
			return err
		}
		if d.added(call.Path); dirty {
			d.dirty[call.Path] = true
		}
		return nil
	case probe.Reflink:
		if d.Reflinks {
			data, err := os.ReadFile(call.From)
			return errors.Join(err, os.WriteFile(call.Path, data, 0o666))
		}
	case probe.Create:
		if err := run(); err != nil {
			return err
		}
		d.added(call.Path)
		d.dirty[call.Path] = true
		return nil
	case probe.Write:
		d.dirty[call.Path] = true
	}
	return run()
}

func (d *Disk) added(path string) {
	d.pending = append(d.pending, change{path, func() error { return os.RemoveAll(path) }})
}

func (d *Disk) mkdir(path string, run func() error) error {
	var missing []string
	for ; ; path = filepath.Dir(path) {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		missing = append(missing, path)
	}
	if err := run(); err != nil {
		return err
	}
	for _, path := range slices.Backward(missing) {
		d.added(path)
	}
	return nil
}

func (d *Disk) remove(path string, run func() error) error {
	undo := func() error { return os.Mkdir(path, 0o777) }
	if data, err := os.ReadFile(path); err == nil {
		if d.dirty[path] {
			data = nil
		}
		undo = func() error { return os.WriteFile(path, data, 0o666) }
	}
	if err := run(); err != nil {
		return err
	}
	delete(d.dirty, path)
	d.pending = append(d.pending, change{path, undo})
	return nil
}
