package outdir

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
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

// Live returns, by attempt, the kinds of the marks that have not expired.
func Live(marks []Mark) map[Attempt][]Kind {
	kinds := map[Attempt][]Kind{}
	for _, mark := range marks {
		if !mark.Expired {
			kinds[mark.Attempt] = append(kinds[mark.Attempt], mark.Kind)
		}
	}
	return kinds
}

// Kinds returns the kinds of an attempt's marks that have not expired.
func (d Dir) Kinds(ctx context.Context, a Attempt) ([]Kind, error) {
	all, err := d.Marks(ctx)
	return Live(all)[a], err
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
