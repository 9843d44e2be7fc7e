package storage

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/waypost/waypost/storage/internal/probe"
)

// local is a Store in a folder.
type local struct {
	root string
	// base is the highest folder whose entries lead to root and may not be durable yet.
	base string
}

func openLocal(dir string) (Store, error) {
	root, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	base := filepath.Dir(root)
	for {
		if _, err := os.Stat(base); !errors.Is(err, fs.ErrNotExist) {
			return &local{root, base}, nil
		}
		base = filepath.Dir(base)
	}
}

func (s *local) URL(name string) string {
	if name == "" {
		return s.root
	}
	if s.root == "/" {
		return "/" + name
	}
	return s.root + "/" + name
}

func (s *local) Close() error { return nil }

// path checks that an operation on name may start, and returns where name is.
func (s *local) path(ctx context.Context, name string) (string, error) {
	if err := checkName(name); err != nil {
		return "", err
	}
	return s.URL(name), context.Cause(ctx)
}

func call(ctx context.Context, op probe.Op, path string, run func() error) error {
	return probe.Do(ctx, probe.Call{Op: op, Path: path}, run)
}

func (s *local) Open(ctx context.Context, name string) (_ Reader, err error) {
	defer annotate(&err, "open", s.URL(name))
	file, size, err := s.open(ctx, name)
	if err != nil {
		return nil, err
	}
	return &localReader{ctx: ctx, file: file, size: size}, nil
}

func (s *local) open(ctx context.Context, name string) (file *os.File, size int64, err error) {
	path, err := s.path(ctx, name)
	if err != nil {
		return nil, 0, err
	}
	err = call(ctx, probe.Open, path, func() (err error) {
		// Without O_NONBLOCK, opening a named pipe would wait forever.
		file, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		return err
	})
	var info fs.FileInfo
	if err == nil {
		info, err = file.Stat()
	}
	if err = regular(info, err); err != nil {
		_ = file.Close()
		return nil, 0, err
	}
	return file, info.Size(), nil
}

// notAFile is ErrNotExist for a name that something other than a file has.
type notAFile string

func (e notAFile) Error() string { return string(e) }
func (notAFile) Unwrap() error   { return ErrNotExist }

// regular turns the result of a stat into an error unless it found a regular file.
func regular(info fs.FileInfo, err error) error {
	switch {
	case errors.Is(err, syscall.ENOTDIR):
		return notAFile("a file is in the place of one of its folders")
	case err != nil:
		return err
	case info.IsDir():
		return notAFile("a folder, not a file")
	case !info.Mode().IsRegular():
		return notAFile("not a regular file")
	}
	return nil
}

type localReader struct {
	ctx  context.Context
	file *os.File
	size int64

	once   sync.Once
	direct *os.File // see Direct
}

func (r *localReader) Size() int64 { return r.size }

func (r *localReader) Close() error {
	if r.once.Do(func() {}); r.direct != nil {
		_ = r.direct.Close() // nothing was written
	}
	return r.file.Close()
}

func (r *localReader) ReadAt(p []byte, offset int64) (int, error) { return r.readAt(r.file, p, offset) }

func (r *localReader) readAt(file *os.File, p []byte, offset int64) (n int, err error) {
	if err = context.Cause(r.ctx); err == nil {
		err = call(r.ctx, probe.Read, r.file.Name(), func() (err error) {
			n, err = file.ReadAt(p, offset)
			return err
		})
	}
	if !errors.Is(err, io.EOF) {
		annotate(&err, "read", r.file.Name())
	}
	return n, err
}

func (s *local) Stat(ctx context.Context, name string) (_ Info, err error) {
	defer annotate(&err, "stat", s.URL(name))
	path, err := s.path(ctx, name)
	if err != nil {
		return Info{}, err
	}
	var info fs.FileInfo
	err = call(ctx, probe.Stat, path, func() (err error) {
		info, err = os.Stat(path)
		return err
	})
	if err = regular(info, err); err != nil {
		return Info{}, err
	}
	return Info{Name: name, Size: info.Size(), ModTime: info.ModTime()}, nil
}

func (s *local) List(ctx context.Context, dir string) (_ []Info, err error) {
	defer annotate(&err, "list", s.URL(dir))
	if err := errors.Join(checkDir(dir), context.Cause(ctx)); err != nil {
		return nil, err
	}
	var entries []fs.DirEntry
	err = call(ctx, probe.List, s.URL(dir), func() (err error) {
		entries, err = os.ReadDir(s.URL(dir))
		return err
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var infos []Info
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		if checkName(name) != nil {
			continue
		}
		if entry.IsDir() {
			infos = append(infos, Info{Name: name, Dir: true})
			continue
		}
		info, err := os.Stat(s.URL(name))
		if err == nil && info.IsDir() {
			infos = append(infos, Info{Name: name, Dir: true, Link: true})
			continue
		}
		switch err = regular(info, err); {
		case err == nil:
			infos = append(infos, Info{Name: name, Size: info.Size(), ModTime: info.ModTime()})
		case !errors.Is(err, ErrNotExist) && entry.Type().IsRegular():
			return nil, err
		}
	}
	return infos, nil
}

func (s *local) Walk(ctx context.Context, dir string) ([]Info, error) {
	var files []Info
	for pending := []string{dir}; len(pending) > 0; pending = pending[1:] {
		infos, err := s.List(ctx, pending[0])
		if err != nil {
			return nil, err
		}
		for _, info := range infos {
			if !info.Dir {
				files = append(files, info)
			} else if !info.Link {
				pending = append(pending, info.Name)
			}
		}
	}
	return sortByName(files), nil
}

func (s *local) Delete(ctx context.Context, name string) (err error) {
	defer annotate(&err, "delete", s.URL(name))
	path, err := s.path(ctx, name)
	if err != nil {
		return err
	}
	if err := remove(ctx, path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// Sync even if the file was gone: an earlier Delete may have failed before it could.
	dir := filepath.Dir(path)
	for ; ; dir = filepath.Dir(dir) {
		err := syncDir(ctx, dir)
		if err == nil {
			break
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	s.prune(ctx, dir)
	return nil
}

// prune removes dir and the folders above it, short of the root, for as long as they are empty.
func (s *local) prune(ctx context.Context, dir string) {
	for len(dir) > len(s.root) && call(ctx, probe.Remove, dir, func() error { return syscall.Rmdir(dir) }) == nil {
		dir = filepath.Dir(dir)
	}
}

func remove(ctx context.Context, path string) error {
	return call(ctx, probe.Remove, path, func() error { return os.Remove(path) })
}

func syncDir(ctx context.Context, dir string) error {
	return call(ctx, probe.SyncDir, dir, func() error {
		file, err := os.Open(dir)
		if err != nil {
			return err
		}
		defer file.Close()
		// Some network and FUSE file systems cannot sync a folder, and need not.
		if err := file.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
		return nil
	})
}

// syncDirs makes durable every entry on the way to path. Another writer may have made the
// folders and not synced them yet, so none is skipped.
func (s *local) syncDirs(ctx context.Context, path string) error {
	for dir := path; len(dir) > len(s.base); {
		dir = filepath.Dir(dir)
		err := syncDir(ctx, dir)
		if aboveRoot := len(dir) < len(s.root); err != nil && (!aboveRoot || !errors.Is(err, fs.ErrPermission)) {
			return err
		}
	}
	return nil
}
