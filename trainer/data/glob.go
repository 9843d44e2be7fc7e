package data

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/waypost/waypost/storage"
)

const maxFiles = 1 << 20

// expand returns the files that a path, a URL or a pattern of either names, in the order of their
// names. Their Size is set.
func (r *Reader) expand(pattern string) ([]File, error) {
	root, rest := splitRoot(pattern)
	if !storage.IsLocal(root) {
		if _, err := r.store(root); err != nil {
			return nil, fmt.Errorf("data file: %w", err)
		}
	}
	found, err := r.match(root, "", strings.Split(strings.TrimRight(rest, "/"), "/"))
	switch {
	case err != nil:
		return nil, err
	case len(found) > 0:
		return found, nil
	}
	entries, _ := r.list(root, strings.TrimRight(rest, "/"))
	info, err := os.Stat(pattern)
	switch {
	case len(entries) > 0:
		return nil, fmt.Errorf("data file %s is a folder; name its files, like '%s/*.txt'", pattern, strings.TrimRight(pattern, "/"))
	case err == nil && info.IsDir():
		return nil, fmt.Errorf("data file %s is an empty folder; name files of text or tokens", pattern)
	case strings.Contains(rest, ","):
		return nil, fmt.Errorf("data file %s does not exist; for several, repeat --data, or write a list like [a.txt, b.txt]", pattern)
	case storage.IsLocal(pattern):
		return nil, fmt.Errorf("data file %s does not exist; paths in a job file are relative to that file", pattern)
	}
	return nil, fmt.Errorf("data file %s does not exist", pattern)
}

// splitRoot cuts a URL after its bucket, and a path after its leading slash, if any.
func splitRoot(url string) (root, rest string) {
	if storage.IsLocal(url) {
		rest = strings.TrimLeft(url, "/")
		return url[:len(url)-len(rest)], rest
	}
	scheme, after, _ := strings.Cut(url, "://")
	bucket, rest, _ := strings.Cut(after, "/")
	return scheme + "://" + bucket + "/", rest
}

// match follows the elements of a pattern down from dir. As in a shell, wildcards pass over names
// that start with a dot. An element that is a name is taken as one, whatever its characters.
func (r *Reader) match(root, dir string, elements []string) (files []File, err error) {
	element, last := elements[0], len(elements) == 1
	if !strings.ContainsAny(element, "*?[") {
		if last {
			return r.stat(root, path.Join(dir, element))
		}
		return r.match(root, path.Join(dir, element), elements[1:])
	}
	entries, err := r.list(root, dir)
	if err != nil {
		return nil, fmt.Errorf("data file: %w", err)
	}
	literal := slices.ContainsFunc(entries, func(e storage.Info) bool { return path.Base(e.Name) == element })
	for _, entry := range entries {
		name := path.Base(entry.Name)
		matched, _ := path.Match(element, name)
		if literal {
			matched = name == element
		}
		var more []File
		switch {
		case !matched || name[0] == '.' && element[0] != '.' || entry.Dir == last:
		case !last:
			more, err = r.match(root, entry.Name, elements[1:])
		case storage.IsLocal(root):
			more, err = r.stat(root, entry.Name)
		default:
			more = []File{{URL: root + entry.Name, Size: entry.Size}}
		}
		if files = append(files, more...); err != nil {
			return nil, err
		} else if len(files) > maxFiles {
			return nil, fmt.Errorf("%s matches more than %d files; join some of them", root+path.Join(dir, element), maxFiles)
		}
	}
	return files, nil
}

// list returns what a folder holds. On disk it follows links.
func (r *Reader) list(root, dir string) ([]storage.Info, error) {
	if !storage.IsLocal(root) {
		store, err := r.store(root)
		if err != nil {
			return nil, err
		}
		return store.List(r.ctx, dir)
	}
	entries, err := os.ReadDir(filepath.Clean(root + dir))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	infos := make([]storage.Info, len(entries))
	for i, entry := range entries {
		infos[i] = storage.Info{Name: path.Join(dir, entry.Name()), Dir: entry.IsDir()}
		if entry.Type()&os.ModeSymlink != 0 {
			target, err := os.Stat(root + infos[i].Name)
			infos[i].Dir = err == nil && target.IsDir()
		}
	}
	return infos, err
}

// stat returns the file of that name, or nothing if there is none.
func (r *Reader) stat(root, name string) (files []File, err error) {
	file := File{URL: root + name}
	if storage.IsLocal(root) {
		var info os.FileInfo
		switch info, err = os.Stat(file.URL); {
		case err != nil:
		case info.IsDir():
			return nil, nil
		case !info.Mode().IsRegular():
			return nil, fmt.Errorf("data file %s is a pipe or a device, which cannot be read again on resuming; save it to a file", file.URL)
		default:
			file.Size = info.Size()
		}
	} else if name != "" {
		var info storage.Info
		store, _ := r.store(root) // expand has opened it
		info, err = store.Stat(r.ctx, name)
		file.Size = info.Size
	}
	switch {
	case name == "" || errors.Is(err, os.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("data file: %w", err)
	}
	return []File{file}, nil
}
