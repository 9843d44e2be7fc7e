// Package outdir knows what lies in a job's output: a folder for each attempt at a save, and the
// epochs and marks under .waypost.
package outdir

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/plan"
	"github.com/waypost/waypost/storage"
)

// Dir is a job's output.
type Dir struct{ storage.Store }

// Attempt names one try at a save. It is a checkpoint if its folder has a manifest.
type Attempt struct {
	Step            int64
	Epoch, Sequence int64
}

// Folder returns the name of the attempt's folder.
func (a Attempt) Folder() string {
	return fmt.Sprintf("step-%08d-e%04d-s%06d", a.Step, a.Epoch, a.Sequence)
}

// Manifest returns the name of the attempt's manifest.
func (a Attempt) Manifest() string { return path.Join(a.Folder(), manifest.Name) }

// Compare orders attempts as they commit.
func (a Attempt) Compare(b Attempt) int {
	return cmp.Or(cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(a.Sequence, b.Sequence), cmp.Compare(a.Step, b.Step))
}

// Parse reads the name of an attempt's folder.
func Parse(folder string) (a Attempt, ok bool) {
	rest, ok := strings.CutPrefix(folder, "step-")
	step, rest, _ := strings.Cut(rest, "-e")
	epoch, sequence, _ := strings.Cut(rest, "-s")
	// Each number is written in one way only, and the last two leave room to count on.
	number := func(digits string, width, bits int) int64 {
		n, err := strconv.ParseUint(digits, 10, bits)
		ok = ok && err == nil && (len(digits) == width || len(digits) > width && digits[0] != '0')
		return int64(n)
	}
	if a = (Attempt{number(step, 8, 63), number(epoch, 4, 50), number(sequence, 6, 50)}); !ok {
		return Attempt{}, false
	}
	return a, true
}

// Attempts lists the attempts, oldest first.
func (d Dir) Attempts(ctx context.Context) ([]Attempt, error) {
	infos, err := d.List(ctx, "")
	var attempts []Attempt
	for _, info := range infos {
		if attempt, ok := Parse(info.Name); ok && info.Dir {
			attempts = append(attempts, attempt)
		}
	}
	slices.SortFunc(attempts, Attempt.Compare)
	return attempts, err
}

// Has reports whether a file exists.
func (d Dir) Has(ctx context.Context, name string) (bool, error) {
	_, err := d.Stat(ctx, name)
	if errors.Is(err, storage.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// IsCheckpoint reports whether the folder is itself a checkpoint, damaged or not, and so no output.
// Another program's manifest.json does not make it one.
func (d Dir) IsCheckpoint(ctx context.Context) (bool, error) {
	if _, err := d.Summary(ctx, ""); errors.Is(err, storage.ErrNotExist) {
		return false, nil
	} else if err == nil || errors.Is(err, manifest.ErrNewer) {
		return true, nil
	} else if !errors.Is(err, manifest.ErrDamaged) {
		return false, err
	}
	files, err := d.List(ctx, "")
	return slices.ContainsFunc(files, func(file storage.Info) bool { return plan.IsFileName(file.Name) }), err
}

// Newest returns the last of attempts that has committed, or -1. It may have lost its manifest since.
func (d Dir) Newest(ctx context.Context, attempts []Attempt) (int, error) {
	for i, attempt := range slices.Backward(attempts) {
		if committed, err := d.Has(ctx, attempt.Manifest()); committed || err != nil {
			return i, err
		}
		if lost, err := d.Lost(ctx, attempt); lost || err != nil {
			return i, err
		}
	}
	return -1, nil
}

// Summary reads the first line of the manifest in a folder.
func (d Dir) Summary(ctx context.Context, folder string) (manifest.Summary, error) {
	name := path.Join(folder, manifest.Name)
	r, err := d.Open(ctx, name)
	if err != nil {
		return manifest.Summary{}, err
	}
	defer r.Close()
	var prefix []byte
	for _, size := range []int64{2048, manifest.MaxSummary} {
		prefix = make([]byte, min(size, r.Size()))
		if _, err := r.ReadAt(prefix, 0); err != nil && !errors.Is(err, io.EOF) {
			return manifest.Summary{}, err
		}
		if bytes.IndexByte(prefix, '\n') >= 0 {
			break
		}
	}
	return manifest.DecodeSummary(d.URL(name), prefix)
}
