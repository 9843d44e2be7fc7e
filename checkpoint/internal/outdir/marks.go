package outdir

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/waypost/waypost/storage"
)

const marks = control + "/marks"

// ReadLease is how long a reader's mark lasts without being renewed.
const ReadLease = 5 * time.Minute

// Kind is what a mark says about a checkpoint.
type Kind string

// The kinds of mark.
const (
	Pinned   Kind = "pinned"
	Damaged  Kind = "damaged"
	Reading  Kind = "reading"
	Deleting Kind = "deleting"
)

// Mark is an empty file named FOLDER.KIND, or FOLDER.reading.EXPIRY.TOKEN.
type Mark struct {
	Name    string
	Attempt Attempt
	Kind    Kind
	Expired bool
}

func markName(a Attempt, kind Kind) string { return marks + "/" + a.Folder() + "." + string(kind) }

// Marks lists all marks.
func (d Dir) Marks(ctx context.Context) ([]Mark, error) {
	files, err := d.List(ctx, marks)
	var list []Mark
	for _, file := range files {
		fields := append(strings.Split(path.Base(file.Name), "."), "", "")
		if attempt, ok := Parse(fields[0]); ok {
			expiry, _ := strconv.ParseInt(fields[2], 10, 64) // none counts as long past
			kind := Kind(fields[1])
			if storage.IsScratch(file.Name) {
				kind = "" // not set yet; if it never is, it goes with its attempt
			}
			list = append(list, Mark{file.Name, attempt, kind, kind == Reading && expiry < time.Now().Unix()})
		}
	}
	return list, err
}

// Kinds returns the kinds of an attempt's marks that have not expired.
func (d Dir) Kinds(ctx context.Context, a Attempt) (kinds []Kind, err error) {
	all, err := d.Marks(ctx)
	for _, mark := range all {
		if mark.Attempt == a && !mark.Expired {
			kinds = append(kinds, mark.Kind)
		}
	}
	return kinds, err
}

// Retire removes a checkpoint if allowed agrees, unless it is Pinned or Reading, and then says which.
// It sets its own mark before it looks for those, and their owners do the reverse, so that at
// least one side sees the other.
func (d Dir) Retire(ctx context.Context, a Attempt, allowed func() error) (held Kind, err error) {
	_ = d.Mark(ctx, a, Deleting) // a full disk must not stop what frees it
	defer func() { err = errors.Join(err, d.Unmark(context.WithoutCancel(ctx), a, Deleting)) }()
	switch kinds, err := d.Kinds(ctx, a); {
	case err != nil:
		return "", err
	case slices.Contains(kinds, Pinned):
		return Pinned, nil
	case slices.Contains(kinds, Reading):
		return Reading, nil
	}
	if err = allowed(); err == nil {
		_, err = d.Remove(ctx, a)
	}
	return "", err
}

// Claimed reports whether a writer is known to have claimed the output. Readers mark no other.
func (d Dir) Claimed(ctx context.Context) bool {
	_, highest, _ := d.epochs(ctx)
	return highest > 0
}

// Mark gives an attempt a mark that does not expire.
func (d Dir) Mark(ctx context.Context, a Attempt, kind Kind) error {
	if err := d.Put(ctx, markName(a, kind), nil); !errors.Is(err, storage.ErrExist) {
		return err
	}
	return nil
}

// Unmark undoes Mark.
func (d Dir) Unmark(ctx context.Context, a Attempt, kind Kind) error {
	return d.Delete(ctx, markName(a, kind))
}

// Hold keeps an attempt marked as being read until release is called. A reader that may not write,
// or an output that no writer has claimed, goes without a mark.
func (d Dir) Hold(ctx context.Context, a Attempt) (release func()) {
	put := func() (string, error) {
		name := fmt.Sprintf("%s.%d.%s", markName(a, Reading), time.Now().Add(ReadLease).Unix(), rand.Text())
		return name, d.Put(ctx, name, nil)
	}
	if !d.Claimed(ctx) {
		return func() {}
	}
	name, err := put()
	if err != nil {
		return func() {}
	}
	stop, stopped := make(chan struct{}), make(chan struct{})
	drop := func() { _ = d.Delete(context.WithoutCancel(ctx), name) } // otherwise it expires
	go func() {
		defer close(stopped)
		for {
			select {
			case <-stop:
				drop()
				return
			case <-time.After(ReadLease / 3):
				if renewed, err := put(); err == nil {
					drop()
					name = renewed
				}
			}
		}
	}()
	return func() {
		close(stop)
		<-stopped
	}
}
