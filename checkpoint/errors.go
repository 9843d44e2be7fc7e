package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/waypost/waypost/checkpoint/internal/bind"
	"github.com/waypost/waypost/checkpoint/internal/load"
	"github.com/waypost/waypost/checkpoint/internal/manifest"
	"github.com/waypost/waypost/checkpoint/internal/outdir"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/storage"
)

// The causes to test for with errors.Is, on whichever host they arose.
var (
	// ErrNotFound means that a reference names no checkpoint.
	ErrNotFound = errors.New("no checkpoint")
	// ErrDamaged means that a file is missing, has the wrong size or fails a checksum.
	ErrDamaged = manifest.ErrDamaged
	// ErrNewer means that a later version of waypost wrote the checkpoint.
	ErrNewer = manifest.ErrNewer
	// ErrRemoved means that the checkpoint was deleted while it was being read.
	ErrRemoved = load.ErrRemoved
	// ErrMismatch means that the checkpoint does not fit the template.
	ErrMismatch = bind.ErrMismatch
	// ErrDiverged means that ranks differ in something that they should share.
	ErrDiverged = errors.New("ranks disagree")
	// ErrNotRestored refuses a first save beside checkpoints that the job did not restore from.
	ErrNotRestored = errors.New("it holds checkpoints that this job has not restored")
	// ErrBusy means that another live job writes to the output.
	ErrBusy = storage.ErrLocked
	// ErrFenced means that another writer has taken the output over.
	ErrFenced = outdir.ErrFenced
	// ErrProtected refuses to remove a checkpoint that is pinned or being read.
	ErrProtected = errors.New("protected")
	// ErrClosed means that the Manager has been closed.
	ErrClosed = errors.New("the checkpoint manager is closed")
)

// DamageError names a damaged file and what is wrong with it. It matches [ErrDamaged].
type DamageError = manifest.DamageError

// causes are the errors whose identity travels between hosts, as a bit each.
var causes = []error{
	ErrNotFound, ErrDamaged, ErrNewer, ErrRemoved, ErrMismatch, ErrDiverged, ErrNotRestored, ErrBusy, ErrFenced, errNotFinite,
	storage.ErrLockLost, storage.ErrPermission, syscall.ENOSPC, context.Canceled, context.DeadlineExceeded, tensor.ErrOverflow,
}

// failure is an error on its way between hosts.
type failure struct {
	Host   int
	Text   string
	Causes uint32
}

func newFailure(host int, err error) *failure {
	if err == nil {
		return nil
	}
	const limit = 8 << 10
	text := err.Error()
	f := &failure{Host: host, Text: strings.ToValidUTF8(text[:min(len(text), limit)], "?")}
	for i, cause := range causes {
		if errors.Is(err, cause) {
			f.Causes |= 1 << i
		}
	}
	return f
}

func (f *failure) Error() string { return fmt.Sprintf("host %d: %s", f.Host, f.Text) }

func (f *failure) Unwrap() (matched []error) {
	for i, cause := range causes {
		if f.Causes>>i&1 == 1 {
			matched = append(matched, cause)
		}
	}
	return matched
}
