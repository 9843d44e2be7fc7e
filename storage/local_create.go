package storage

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/waypost/waypost/storage/internal/probe"
)

// newFile is a file that is being created.
type newFile struct {
	ctx   context.Context
	store *local
	*os.File
}

// create makes a file and its folders. It tries again if a Delete prunes a folder in between.
func (s *local) create(ctx context.Context, path string) (newFile, error) {
	f := newFile{ctx: ctx, store: s}
	var err error
	for range 10 {
		dir := filepath.Dir(path)
		err = call(ctx, probe.Mkdir, dir, func() error { return os.MkdirAll(dir, 0o777) })
		if errors.Is(err, fs.ErrExist) { // MkdirAll's answer to that race, and to a dangling link
			err = notAFile("one of its folders is a broken link")
		}
		if err == nil {
			err = call(ctx, probe.Create, path, func() (err error) {
				f.File, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
				return err
			})
		}
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if err != nil {
		_ = f.Close()
	}
	return f, err
}

func (f newFile) writeAt(p []byte, offset int64) error {
	if len(p) == 0 {
		return nil
	}
	return call(f.ctx, probe.Write, f.Name(), func() error {
		_, err := f.WriteAt(p, offset)
		return err
	})
}

// seal makes the contents durable and closes the file.
func (f newFile) seal() error {
	if err := call(f.ctx, probe.Sync, f.Name(), f.Sync); err != nil {
		return err
	}
	return call(f.ctx, probe.Close, f.Name(), f.Close)
}

// discard removes the file as best it can. What stays is like the leftovers of a crash.
func (f newFile) discard() {
	_ = f.Close()
	if remove(f.ctx, f.Name()) == nil {
		f.store.prune(f.ctx, filepath.Dir(f.Name()))
	}
}

// publish creates name atomically, with the contents that fill gives to a scratch file.
func (s *local) publish(ctx context.Context, name string, fill func(newFile) error) error {
	path, err := s.path(ctx, name)
	if err != nil {
		return err
	}
	f, err := s.create(ctx, scratchName(path))
	if err != nil {
		return err
	}
	if err = fill(f); err == nil {
		err = f.seal()
	}
	if err == nil {
		err = context.Cause(ctx)
	}
	if err == nil {
		rename := probe.Call{Op: probe.Rename, Path: path, From: f.Name()}
		err = probe.Do(ctx, rename, func() error { return renameNew(f.Name(), path) })
	}
	if err != nil {
		f.discard()
		return err
	}
	return s.syncDirs(ctx, path)
}

// renameNew renames a file unless the new name is taken.
func renameNew(from, to string) error {
	err := renameExclusive(from, to)
	if !unsupported(err) {
		return err
	}
	// NFS has no exclusive rename, but its links are exclusive.
	if err := os.Link(from, to); err != nil {
		return err
	}
	return os.Remove(from)
}

func (s *local) Put(ctx context.Context, name string, data []byte) (err error) {
	defer annotate(&err, "write", s.URL(name))
	return s.publish(ctx, name, func(f newFile) error { return f.writeAt(data, 0) })
}

func (s *local) Clone(ctx context.Context, src, dst string) (err error) {
	from, _, err := s.open(ctx, src)
	if annotate(&err, "clone", s.URL(src)); err != nil {
		return err
	}
	defer from.Close()
	defer annotate(&err, "clone to", s.URL(dst))
	return s.publish(ctx, dst, func(f newFile) error {
		clone := probe.Call{Op: probe.Reflink, Path: f.Name(), From: from.Name()}
		err := probe.Do(ctx, clone, func() error { return reflink(from, f.File) })
		if unsupported(err) {
			return ErrUnsupported
		}
		return err
	})
}

// unsupported reports whether err is one of the ways in which file systems decline a feature.
func unsupported(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) ||
		errors.Is(err, syscall.ENOTTY) || errors.Is(err, syscall.EXDEV)
}
