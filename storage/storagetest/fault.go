package storagetest

import (
	"errors"
	"sync"

	"github.com/waypost/waypost/storage/internal/probe"
)

// A Kind is a kind of system call.
type Kind = probe.Op

// The calls that change the disk.
const (
	Mkdir   = probe.Mkdir
	Create  = probe.Create
	Write   = probe.Write
	Sync    = probe.Sync
	Close   = probe.Close
	Rename  = probe.Rename // the last step of Put and Clone
	Reflink = probe.Reflink
	Remove  = probe.Remove
	SyncDir = probe.SyncDir
)

// The calls that only look.
const (
	Open = probe.Open
	Read = probe.Read
	Stat = probe.Stat
	List = probe.List
)

// An Op is a system call that is about to be made.
type Op struct {
	N    int // counts a Store's calls from 1, since its last Inject
	Kind Kind
	Name string // from the store's root; a file under Put has a scratch name until its Rename
}

// A Fault is asked before each call, possibly from several goroutines. It may block. If it
// returns an error, such as syscall.ENOSPC or syscall.EACCES, the call fails with it unmade.
type Fault func(Op) error

// ErrKilled is what every call of a killed Store fails with. A Fault that returns it kills the
// Store at that instant.
var ErrKilled = errors.New("the process was killed")

type lostReply struct{ error }

// LostReply marks a Fault's error so that the call is made, and then reported to have failed.
func LostReply(err error) error { return lostReply{err} }

// FailAt fails the nth call and no other.
func FailAt(n int, err error) Fault {
	return FailIf(func(op Op) bool { return op.N == n }, err)
}

// FailIf fails every call that matches.
func FailIf(match func(Op) bool, err error) Fault {
	return func(op Op) error {
		if match(op) {
			return err
		}
		return nil
	}
}

// Hold stops every call that matches until release is called. It closes reached when the first
// of them arrives.
func Hold(match func(Op) bool) (fault Fault, reached <-chan struct{}, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(arrived) })
	fault = func(op Op) error {
		if match(op) {
			arrive()
			<-released
		}
		return nil
	}
	return fault, arrived, sync.OnceFunc(func() { close(released) })
}
