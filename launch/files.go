package launch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/waypost/waypost/storage"
)

const maxFiles = 100_000

// A File is a regular file on this machine that the hosts need.
type File struct {
	Path    string // absolute
	Size    int64
	Mode    fs.FileMode
	ModTime time.Time
}

// AbsoluteOut returns Out as a URL or an absolute path.
func (j *Job) AbsoluteOut() string {
	if j.Out == "" || !storage.IsLocal(j.Out) || filepath.IsAbs(j.Out) {
		return j.Out
	}
	return filepath.Join(j.Dir, j.Out)
}

// Inputs returns Files, and those of train's inputs that exist on this machine. The hosts are left
// to find the others, and whatever is in the output.
func (j *Job) Inputs() []string {
	inputs := slices.Clone(j.Files)
	for _, path := range slices.Concat([]string{j.JobFile, j.Init}, j.Data, j.Validation) {
		// A checkpoint's reference may end in @STEP.
		if at := strings.LastIndexByte(path, '@'); path == j.Init && at > 0 && !exists(path) {
			path = path[:at]
		}
		if !storage.IsLocal(path) || Within(path, j.AbsoluteOut()) {
			continue
		}
		matches := []string{path}
		if !exists(path) {
			matches, _ = filepath.Glob(path) // the hosts report a bad pattern
		}
		inputs = append(inputs, matches...)
	}
	return inputs
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Within reports whether an absolute path is dir or lies under it.
func Within(path, dir string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}

// Among reports whether a path, a pattern or a checkpoint's reference leads to one of inputs, or under one.
func Among(path string, inputs []string) bool {
	return slices.ContainsFunc(inputs, func(input string) bool {
		matched, _ := filepath.Match(path, input)
		return matched || Within(path, input) || strings.HasPrefix(path, input+"@")
	})
}

// List returns the regular files at and under inputs, sorted. Inside a folder it follows links to
// files only, and leaves out .git, __pycache__, the job's output and its secret.
func (j *Job) List(inputs []string) ([]File, error) {
	secretPath, _ := j.SecretPath()
	secret, _ := os.Stat(secretPath) // nil if there is none to leave out
	var files []File
	var visit func(path string, top bool) error
	visit = func(path string, top bool) error {
		info, err := os.Stat(path)
		switch {
		case err != nil && !top && errors.Is(err, fs.ErrNotExist): // a dangling link
			return nil
		case err != nil:
			return err
		case !top && os.SameFile(info, secret):
			return nil
		case info.Mode().IsRegular():
			if files = append(files, File{path, info.Size(), info.Mode().Perm(), info.ModTime()}); len(files) > maxFiles {
				return fmt.Errorf("there are over %d, the last being %s; name smaller folders", maxFiles, path)
			}
			return nil
		case !info.IsDir() && top:
			return fmt.Errorf("%s is neither a regular file nor a folder", path)
		}
		if link, err := os.Lstat(path); err != nil || !top && !link.IsDir() {
			return err
		}
		entries, err := os.ReadDir(path)
		for _, entry := range entries {
			inner := filepath.Join(path, entry.Name())
			if err == nil && entry.Name() != ".git" && entry.Name() != "__pycache__" && inner != j.AbsoluteOut() {
				err = visit(inner, false)
			}
		}
		return err
	}
	for _, input := range inputs {
		if err := visit(input, true); err != nil {
			return nil, Usagef("the job's files: %w", err)
		}
	}
	slices.SortFunc(files, func(a, b File) int { return cmp.Compare(a.Path, b.Path) })
	return slices.CompactFunc(files, func(a, b File) bool { return a.Path == b.Path }), nil
}
