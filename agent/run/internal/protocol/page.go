package protocol

import (
	"sync/atomic"
	"time"
	"unsafe"
)

// A Page is the memory through which a client reports steps and signals, with no system call.
//
// The client writes Reached and then reads Open; the agent writes Open and then reads Reached. So
// either the agent's answer to a round lies beyond a boundary, or the client asks about it.
type Page struct {
	// Written by the client.
	Reached atomic.Int64 // the latest boundary, or -1
	Count   atomic.Int64 // of the boundaries written to Ring
	Signal  atomic.Int64 // the number of a signal received; the agent clears it

	// Written by the agent.
	Open atomic.Int64 // not zero: send Reach at each boundary
	Sent atomic.Int64 // the number of messages
	Beat atomic.Int64 // rises while the agent lives

	_    [2]int64
	Ring [ringSize]struct{ Step, Nanoseconds atomic.Int64 }
}

const (
	ringSize = 4096
	// PageSize is the size of a Page.
	PageSize = int(unsafe.Sizeof(Page{}))
)

// NewPage sets up a Page in zeroed memory.
func NewPage(memory []byte) *Page {
	p := (*Page)(unsafe.Pointer(&memory[:PageSize][0]))
	p.Reached.Store(-1)
	return p
}

// Steps reports the boundaries after the first seen, less any that the client may have overwritten,
// and returns the new number seen.
func (p *Page) Steps(seen int64, report func(step int64, took time.Duration)) int64 {
	count := p.Count.Load()
	for i := max(seen, count-ringSize/2, 0); i < count; i++ {
		entry := &p.Ring[i%ringSize]
		report(entry.Step.Load(), time.Duration(entry.Nanoseconds.Load()))
	}
	return count
}
