package remote

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/waypost/waypost/launch"
)

func (h *host) checkFolders() error {
	if _, err := os.Stat(h.Shared); h.Shared != "" && err != nil {
		return fmt.Errorf("--out is relative to %s, which this host lacks: give a folder that all hosts share, or gs://bucket/prefix", h.Shared)
	}
	if launch.Within(h.Dir, h.Mirror) {
		return os.MkdirAll(h.Dir, 0o700)
	}
	if _, err := os.Stat(h.Dir); err != nil {
		return fmt.Errorf("--chdir: %w", err)
	}
	return nil
}

// receiveFiles fills the mirror. It asks only for files that it has no copy of, and that this host
// does not share with the launcher.
func (h *host) receiveFiles() error {
	if err := h.dropStale(); err != nil {
		return err
	}
	var needed []int
	for i, file := range h.Files {
		switch {
		case holds(filepath.Join(h.Mirror, file.Path), file):
		case holds(file.Path, file):
			if err := h.replace(file, func(temp string) error { return os.Symlink(file.Path, temp) }); err != nil {
				return err
			}
		default:
			needed = append(needed, i)
		}
	}
	h.report(Report{Kind: Ready, Needed: needed})
	for _, i := range needed {
		if err := h.replace(h.Files[i], func(temp string) error { return h.receiveFile(temp, h.Files[i]) }); err != nil {
			return err
		}
	}
	if _, err := h.await(Store); err != nil {
		return err
	}
	h.report(Report{Kind: Ready})
	return nil
}

// dropStale removes what the last launch sent and this one does not, which a pattern or a model's
// folder would still find. Files that the job has written or changed stay.
func (h *host) dropStale() error {
	record := launch.File{Path: ".waypost-sent"}
	var sent []launch.File
	if text, err := os.ReadFile(filepath.Join(h.Mirror, record.Path)); err == nil {
		_ = json.Unmarshal(text, &sent) // without a record, nothing is known to be ours
	}
	current := map[string]bool{}
	for _, file := range h.Files {
		current[file.Path] = true
	}
	for _, file := range sent {
		path := filepath.Join(h.Mirror, file.Path)
		if target, _ := os.Readlink(path); !current[file.Path] && (target == file.Path || holds(path, file)) {
			if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	text, err := json.Marshal(h.Files)
	if err != nil {
		return err
	}
	return h.replace(record, func(temp string) error { return os.WriteFile(temp, text, 0o600) })
}

func holds(path string, file launch.File) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() == file.Size && info.ModTime().Equal(file.ModTime)
}

// replace puts a file in the mirror in one step, since hosts that share a home fill it at once.
func (h *host) replace(file launch.File, write func(temp string) error) error {
	path := filepath.Join(h.Mirror, file.Path)
	temp := filepath.Join(filepath.Dir(path), ".waypost-"+rand.Text())
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = write(temp)
	}
	if err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = os.Remove(temp) // it may not exist
		return fmt.Errorf("store %s: %w", file.Path, err)
	}
	return nil
}

func (h *host) receiveFile(path string, file launch.File) (err error) {
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, file.Mode|fs.FileMode(0o600))
	if err != nil {
		return err
	}
	for left := file.Size; left > 0 && err == nil; {
		var request Request
		if request, err = h.await(Chunk); err == nil {
			_, err = out.Write(request.Data)
			left -= int64(len(request.Data))
		}
	}
	return errors.Join(err, out.Close(), os.Chtimes(path, file.ModTime, file.ModTime))
}
