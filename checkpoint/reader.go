package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"

	"github.com/waypost/waypost/checkpoint/internal/bind"
	"github.com/waypost/waypost/checkpoint/internal/load"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/outdir"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/checkpoint/tree"
	"github.com/waypost/waypost/sharding"
	"github.com/waypost/waypost/storage"
)

// Reader reads one checkpoint, checking every byte, in memory that does not grow with the data.
// It is safe for concurrent use.
type Reader struct {
	info    Info
	passed  []string
	saved   *bind.Saved
	set     *load.Set
	byName  func() map[string]int
	closers []func()
	at      *place // nil unless Open found it in an output
}

// Open opens the checkpoint that ref names: OUT for its latest, OUT@STEP, or a checkpoint's own URL.
// It never falls back to an earlier one. If it may write to OUT, retention spares the checkpoint
// until Close. ctx governs the Reader's whole life.
func Open(ctx context.Context, ref string) (*Reader, error) {
	const tries = 3 // retention may delete the latest between finding and marking it
	for try := 1; ; try++ {
		at, err := resolve(ctx, ref)
		if err != nil {
			return nil, err
		}
		closers := []func(){func() { _ = at.dir.Close() }}
		if at.folder != "" {
			closers = append(closers, at.dir.Hold(ctx, at.attempt))
		}
		r, err := at.open(ctx)
		if err == nil {
			if r.closers = append(closers, r.closers...); at.folder != "" {
				marks, _ := at.dir.Kinds(ctx, at.attempt) // a reader may lack the right to list them
				e := entry{Info: r.info}
				e.apply(marks)
				r.info, r.at = e.Info, at
			}
			return r, nil
		}
		(&Reader{closers: closers}).Close()
		if !errors.Is(err, storage.ErrNotExist) || try == tries {
			return nil, missingManifest(at.dir.URL(path.Join(at.folder, manifest.Name)), err)
		}
	}
}

// OpenSafetensors opens safetensors files, named within store, that have no manifest and so no
// checksums. Their state is a map from name to tensor; boxes that PyTorch's HuggingFaceStorageWriter
// spread over several files are put together. The store must stay open until Close.
func OpenSafetensors(ctx context.Context, store storage.Store, names ...string) (*Reader, error) {
	set, err := load.OpenForeign(ctx, store, names)
	if err != nil {
		return nil, err
	}
	return newReader(set, newInfo(store.URL(""), outdir.Attempt{}, set.Summary))
}

func (p *place) open(ctx context.Context) (*Reader, error) {
	set, err := load.Open(ctx, p.dir, p.folder)
	if errors.Is(err, storage.ErrNotExist) {
		if lost, unknown := p.dir.Lost(ctx, p.attempt); lost {
			err = lostManifest(p.dir, p.attempt)
		} else if unknown != nil {
			err = unknown
		}
	}
	if err != nil {
		return nil, err
	}
	r, err := newReader(set, newInfo(p.url(), p.attempt, set.Summary))
	if err == nil {
		r.passed = p.passed
	}
	return r, err
}

func newReader(set *load.Set, info Info) (*Reader, error) {
	saved, err := bind.Describe(set)
	if err != nil {
		set.Close()
		return nil, err
	}
	byName := sync.OnceValue(func() map[string]int {
		index := make(map[string]int, len(set.Tensors))
		for _, node := range saved.Nodes {
			if node.Tensor >= 0 {
				index[node.Name] = node.Tensor
			}
		}
		return index
	})
	return &Reader{info: info, saved: saved, set: set, byName: byName, closers: []func(){set.Close}}, nil
}

// Close frees the Reader's files and its mark.
func (r *Reader) Close() {
	for _, closer := range slices.Backward(r.closers) {
		closer()
	}
	r.closers = nil
}

// Info describes the checkpoint.
func (r *Reader) Info() Info { return r.info }

// Metadata returns the save's metadata.
func (r *Reader) Metadata() map[string]string { return maps.Clone(r.set.Metadata) }

// Passed returns the URLs of the manifests that newer folders in OUT lack. Each such folder is a
// save in progress or one that died.
func (r *Reader) Passed() []string { return r.passed }

// Tree returns the saved state, taken apart, with tensors that hold no data. It must not be changed.
func (r *Reader) Tree() *tree.Flat { return r.saved.Flat }

// FileInfo describes a data file.
type FileInfo struct {
	Name  string `json:"name"`
	Bytes int64  `json:"bytes"`
	Rank  int    `json:"rank"`
}

// Files lists the data files.
func (r *Reader) Files() []FileInfo {
	files := make([]FileInfo, len(r.set.Files))
	for i, file := range r.set.Files {
		files[i] = FileInfo{file.Name, file.Size, file.Rank}
	}
	return files
}

// Part is one stored box of a tensor.
type Part struct {
	Box  sharding.Box `json:"box"`
	File string       `json:"file"`
	Rank int          `json:"rank"` // that wrote it
}

// Parts returns the stored boxes of the named tensor. A per-rank tensor has one for each rank, in order.
func (r *Reader) Parts(ctx context.Context, name string) ([]Part, error) {
	index, err := r.find(name)
	if err != nil {
		return nil, err
	}
	stored, err := r.set.Parts(ctx, index)
	parts := make([]Part, len(stored))
	for i, part := range stored {
		parts[i] = Part{part.Box.Clone(), r.set.Files[part.File].Name, r.set.Files[part.File].Rank}
	}
	return parts, err
}

func (r *Reader) find(name string) (int, error) {
	index, found := r.byName()[name]
	if !found {
		return 0, fmt.Errorf("%s has no tensor %q", r.info.URL, name)
	}
	return index, nil
}

// Slice selects part of a tensor.
type Slice struct {
	Name string
	// Box is the part; the zero value means all of it.
	Box sharding.Box
	// Rank chooses among the copies of a per-rank tensor.
	Rank int
	// DType, if set, is the dtype to cast to.
	DType tensor.DType
}

// request resolves a slice's defaults, and checks it.
func (r *Reader) request(ctx context.Context, slice Slice) (load.Request, error) {
	index, err := r.find(slice.Name)
	if err != nil {
		return load.Request{}, err
	}
	t := r.set.Tensors[index]
	if t.Layout.Kind == sharding.PerRank {
		if t.Shape, err = r.set.ShapeOn(ctx, index, slice.Rank); err != nil {
			return load.Request{}, err
		}
	}
	if slice.Box.Shape == nil {
		slice.Box = sharding.Whole(t.Shape)
	}
	if slice.DType == 0 {
		slice.DType = t.DType
	}
	if !slice.Box.Within(t.Shape) || !tensor.CanCast(slice.DType, t.DType) {
		return load.Request{}, fmt.Errorf("%q is %v %v, which cannot be read as %v %v", slice.Name, t.DType, t.Shape, slice.DType, slice.Box)
	}
	return load.Request{Query: load.Query{Tensor: index, Rank: slice.Rank, Box: slice.Box}, DType: slice.DType}, nil
}

// Source returns a function that reads any range of a slice's bytes, and their number. Small slices
// whose sources were made in a row are read together, so make them in the order of their use.
func (r *Reader) Source(ctx context.Context, slice Slice) (source tensor.Source, size int, err error) {
	request, err := r.request(ctx, slice)
	if err != nil {
		return nil, 0, err
	}
	return r.set.Source(request.Query, request.DType), request.DType.Bytes(request.Box.Elements()), nil
}

// Read fills dst, which must have the slice's size.
func (r *Reader) Read(ctx context.Context, slice Slice, dst []byte) error {
	return r.ReadAll(ctx, []Slice{slice}, [][]byte{dst})
}

// ReadAll fills each dsts[i] with wanted[i]. A block that several of them need is read once.
func (r *Reader) ReadAll(ctx context.Context, wanted []Slice, dsts [][]byte) (err error) {
	requests := make([]load.Request, len(wanted))
	for i, slice := range wanted {
		if requests[i], err = r.request(ctx, slice); err != nil {
			return err
		}
		if size := requests[i].DType.Bytes(requests[i].Box.Elements()); size != len(dsts[i]) {
			return fmt.Errorf("the slice of %q has %d bytes, not %d", slice.Name, size, len(dsts[i]))
		}
		requests[i].Data = &dsts[i]
	}
	return r.set.Read(ctx, requests, load.Options{})
}

// Verify checks every byte, and that the files hold all of every tensor. Its error names each
// damaged file. progress, if not nil, is called concurrently with the number of further bytes checked.
//
// In an output that may be written to, the verdict is recorded for listings and retention.
func (r *Reader) Verify(ctx context.Context, progress func(bytes int64)) error {
	err := r.set.Verify(ctx, progress)
	switch {
	case r.at == nil:
	case errors.Is(err, ErrDamaged) && r.at.dir.Claimed(ctx):
		_ = r.at.dir.Mark(ctx, r.at.attempt, outdir.Damaged)
	case err == nil && r.info.Problem != "":
		_ = r.at.dir.Unmark(ctx, r.at.attempt, outdir.Damaged)
	}
	return err
}
