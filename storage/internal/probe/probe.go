// Package probe lets a test stand between the local store and each system call it makes, so that
// faults and crashes are tried on the real code and not on a model of it.
package probe

import (
	"context"

	"github.com/waypost/waypost/internal/tap"
)

// An Op is a kind of system call.
type Op string

// The calls that the local store makes.
const (
	Mkdir   Op = "mkdir"
	Create  Op = "create"
	Write   Op = "write"
	Sync    Op = "sync"
	Close   Op = "close"
	Rename  Op = "rename"
	Reflink Op = "reflink"
	Remove  Op = "remove"
	SyncDir Op = "syncdir"
	Open    Op = "open"
	Read    Op = "read"
	Stat    Op = "stat"
	List    Op = "list"
)

// A Call is one system call. From is the source of a Rename or a Reflink.
type Call struct {
	Op         Op
	Path, From string
}

// A Hook decides whether to run a call, and what its caller is told.
type Hook func(call Call, run func() error) error

type key struct{}

// With returns a context whose calls go through hook.
func With(ctx context.Context, hook Hook) context.Context {
	return context.WithValue(ctx, key{}, hook)
}

// Do makes a call, through the context's hook if it has one.
func Do(ctx context.Context, call Call, run func() error) error {
	if hook, ok := ctx.Value(key{}).(Hook); ok {
		return hook(call, run)
	}
	if call.Op == Write {
		return Drill(ctx, tap.Write, call.Path, run)
	}
	return run()
}
