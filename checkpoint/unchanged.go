package checkpoint

import (
	"context"
	"errors"
	"path"
	"sync/atomic"

	"github.com/waypost/waypost/checkpoint/internal/datafile"
	"github.com/waypost/waypost/checkpoint/internal/load"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/outdir"
	"github.com/waypost/waypost/checkpoint/internal/plan"
	"github.com/waypost/waypost/storage"
)

// history remembers what this host wrote for its last commit, so that a file whose values have not
// changed is cloned, and boxes that do not change are gathered in files of their own.
type history struct {
	last        atomic.Pointer[lastSave]
	unsupported atomic.Bool // the store cannot clone
}

type lastSave struct {
	files map[uint64]lastFile // by plan.File.ID
	boxes map[uint64]lastBox  // by plan.Claim.ID
}

type lastFile struct {
	name string
	datafile.Written
}

type lastBox struct {
	digest uint64
	still  bool // the save before had the same digest
}

func (h *history) usable() *lastSave {
	if h.unsupported.Load() {
		return nil
	}
	return h.last.Load()
}

func (h *history) record(attempt outdir.Attempt, files []plan.File, written []datafile.Written) {
	if h.unsupported.Load() {
		return
	}
	var before map[uint64]lastBox
	if last := h.last.Load(); last != nil {
		before = last.boxes
	}
	next := &lastSave{map[uint64]lastFile{}, make(map[uint64]lastBox, len(before))}
	for i, file := range files {
		next.files[file.ID] = lastFile{path.Join(attempt.Folder(), file.Name), written[i]}
		for j, claim := range file.Claims {
			earlier, known := before[claim.ID]
			next.boxes[claim.ID] = lastBox{written[i].Digests[j], known && earlier.digest == written[i].Digests[j]}
		}
	}
	h.last.Store(next)
}

func (h *history) still() func(id uint64) bool {
	last := h.usable()
	if last == nil {
		return nil
	}
	return func(id uint64) bool { return last.boxes[id].still }
}

// clone makes name a copy of the last save's file if that holds the same values, and reads the copy
// back so that damage is not handed down. Whatever goes wrong, the file can still be written.
func (h *history) clone(ctx context.Context, store storage.Store, file *plan.File, name string) (_ datafile.Written, cloned bool) {
	last := h.usable()
	if last == nil {
		return datafile.Written{}, false
	}
	source, known := last.files[file.ID]
	if !known || !unchanged(file.Items, source.Digests) {
		return datafile.Written{}, false
	}
	err := store.Clone(ctx, source.name, name)
	if errors.Is(err, storage.ErrUnsupported) {
		h.unsupported.Store(true)
	} else if err == nil {
		set := load.New(ctx, store, path.Dir(name), &manifest.Manifest{Files: []manifest.File{listing(file, source.Written)}})
		err = set.VerifyFiles(ctx, nil)
		set.Close()
	}
	if err != nil {
		_ = store.Delete(ctx, name) // if it stays, writing fails and says so
	}
	return source.Written, err == nil
}

func unchanged(items []datafile.Item, digests []uint64) bool {
	for i := range items {
		if len(items) != len(digests) || items[i].Source != nil || datafile.Digest(items[i].Data) != digests[i] {
			return false
		}
	}
	return true
}
