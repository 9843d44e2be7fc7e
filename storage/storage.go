// Package storage reads and writes immutable files in a local folder or a Google Cloud Storage
// bucket, through one narrow interface.
//
// Files are created once and never changed. A name is a slash-separated path below the store's
// root, with no empty, "." or ".." element. Folders are implied by names: they appear with their
// first file and go with their last. Every error is an [io/fs.PathError] holding the file's URL;
// test its cause with [errors.Is]. A Store and its Readers are safe for concurrent use.
package storage

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"time"
)

// The causes that all stores share. A full disk is [syscall.ENOSPC].
var (
	ErrNotExist    = fs.ErrNotExist
	ErrExist       = fs.ErrExist
	ErrPermission  = fs.ErrPermission
	ErrUnsupported = errors.ErrUnsupported
	ErrBadName     = errors.New("not a name inside the store")
	ErrTooLarge    = errors.New("file too large")
	ErrLocked      = errors.New("in use")
	ErrLockLost    = errors.New("the writer's lock was lost")
)

// A Store is a tree of immutable files.
type Store interface {
	// URL returns the absolute path or gs:// URL of a name, or of the root for "".
	URL(name string) string

	// Create starts a file, which ctx governs until Commit or Abort. If the name is taken,
	// Create or Commit fails with ErrExist. Until Commit returns, and after a crash, the
	// file may be visible with any contents.
	Create(ctx context.Context, name string, layout Layout) (Writer, error)

	// Put creates a small file atomically and durably: it is never seen in part, and of
	// several racing calls exactly one succeeds while the others get ErrExist. After any
	// other error the file may or may not exist.
	Put(ctx context.Context, name string, data []byte) error

	// Clone makes dst a durable, independent copy of src without moving its bytes, by reflink
	// or server-side copy. It fails with ErrUnsupported where neither exists and with ErrExist
	// if dst is taken.
	Clone(ctx context.Context, src, dst string) error

	// Open opens a file for reads, which ctx governs.
	Open(ctx context.Context, name string) (Reader, error)

	// Stat describes a file. A folder is ErrNotExist.
	Stat(ctx context.Context, name string) (Info, error)

	// List returns the files and folders directly in dir ("" is the root), sorted by name.
	// A missing folder is empty. A symbolic link counts as what it leads to.
	List(ctx context.Context, dir string) ([]Info, error)

	// Walk returns the files at any depth below dir, sorted by name. It follows no link to a folder.
	Walk(ctx context.Context, dir string) ([]Info, error)

	// Delete durably removes a file, or an empty folder that a crash left. Deleting what
	// does not exist succeeds.
	Delete(ctx context.Context, name string) error

	// Lock takes the store's one writer's lock, which lives in the file LockName. If a live
	// holder has it, the error is ErrLocked and quotes that holder. In a bucket, telling a
	// live holder from a dead one takes up to one lease period. The lock outlives ctx.
	Lock(ctx context.Context, holder string) (Lock, error)

	// Close releases the store's connections.
	Close() error
}

// Layout tells Create the shape of a file.
type Layout struct {
	// Head is the length of the file's first part, which is supplied last, to Commit.
	Head int
	// Size is the expected length of the whole file, or 0 if unknown. It is only a hint.
	Size int64
}

// A Writer streams the part of a file that follows its head. It is for one goroutine.
//
// On disk, writes bypass the page cache. A write of 1 MiB or more is not copied if its address
// and its offset in the file are equal modulo [Alignment]; others go through a buffer.
type Writer interface {
	// Write does not retain p. An error may surface in a later Write, or in Commit.
	io.Writer
	// Commit writes the head and makes the file durable, its folders included. After an
	// error the file may or may not exist.
	Commit(head []byte) error
	// Abort discards the file. After Commit it does nothing, so it can be deferred.
	Abort()
}

// A Reader reads ranges of one file, from any number of goroutines.
type Reader interface {
	io.ReaderAt
	io.Closer
	// Size returns the file's length when it was opened.
	Size() int64
}

// Info describes a file or a folder.
type Info struct {
	Name    string // from the store's root
	Dir     bool
	Link    bool      // the folder is a symbolic link
	Size    int64     // of a file
	ModTime time.Time // of a file, by the store's clock
}

// A Lock is the right to write to a store. The death of its process frees it.
type Lock interface {
	// Err is nil while the lock is certainly held, and ErrLockLost otherwise. It is cheap. A
	// lease that lapsed in an outage comes back by itself unless another writer took it.
	Err() error
	// Release frees the lock. Further calls do nothing.
	Release() error
}
