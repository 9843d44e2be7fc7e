package outdir

import (
	"context"
	"errors"
	"path"

	"github.com/waypost/waypost/storage"
)

// traceName is an empty file that shows that its folder has had a manifest. It is written after the
// commit and deleted before the manifest, so it is found alone only where the manifest has been lost.
const traceName = "committed"

func (a Attempt) trace() string { return path.Join(a.Folder(), traceName) }

// Trace records that an attempt has committed.
func (d Dir) Trace(ctx context.Context, a Attempt) error {
	if err := d.Put(ctx, a.trace(), nil); err != nil && !errors.Is(err, storage.ErrExist) {
		return err
	}
	// A deletion that has not yet taken the manifest will take the trace too.
	if present, err := d.Has(ctx, a.Manifest()); present || err != nil {
		return err
	}
	return d.Delete(ctx, a.trace())
}

// Lost reports whether an attempt has committed and then lost its manifest, which is damage. It
// looks for the trace before and after, so a commit or a deletion meanwhile does not pass for that.
func (d Dir) Lost(ctx context.Context, a Attempt) (bool, error) {
	if traced, err := d.Has(ctx, a.trace()); !traced {
		return false, err
	}
	if present, err := d.Has(ctx, a.Manifest()); present || err != nil {
		return false, err
	}
	return d.Has(ctx, a.trace())
}
