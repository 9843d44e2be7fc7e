package collectives

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/waypost/waypost/collectives/internal/elem"
	"github.com/waypost/waypost/collectives/internal/wire"
	"github.com/waypost/waypost/internal/shm"
)

// A Comm is one rank's end of a communicator. One goroutine at a time may use it and its groups;
// Abort, Waited and Close may be called from any.
type Comm struct {
	config  Config
	segment *Segment
	memory  []byte // the whole segment
	arena   Span   // this rank's part of it
	free    int    // where the next Alloc starts
	crowded bool   // the host has more ranks than cores
	mesh    *wire.Mesh
	peers   []peer // by rank
	self    *peer
	world   *Group
	queue   queue
	waited  atomic.Int64

	running         sync.WaitGroup
	closing         chan struct{}
	tellOnce        sync.Once
	closeOnce       sync.Once
	ready, closed   atomic.Bool
	calling         sync.Mutex // held for a call; guards the rest
	call            call
	deadline        time.Duration // zero until the call first waits
	inBackground    bool
	parts           []part
	sources         [][]byte
	staging, result []byte
	polls           []unix.PollFd
	folder          elem.Folder
}

// A peer is what a rank knows of another, or of itself.
type peer struct {
	rank   int
	host   int // the lowest rank on its host
	index  int // among the ranks of its host
	beats  uint64
	missed atomic.Int32 // heartbeats, in a row

	// On this host.
	slot     *slot
	to, from *atomic.Uint32
	meetings uint32

	// On another host.
	stream  *wire.Stream
	call    call
	checked bool // call has arrived, and has been compared
	queued  int  // bytes expected after call
	notes   atomic.Uint64
	status  atomic.Pointer[RankStatus]
	lost    atomic.Pointer[error]
}

// World returns the group of all ranks.
func (c *Comm) World() *Group { return c.world }

// Waited returns the time that this rank has spent waiting for others. The slowest rank waits least.
func (c *Comm) Waited() time.Duration { return time.Duration(c.waited.Load()) }

// Alloc returns n zeroed elements in the segment, aligned to 64 bytes and backed by memory. They
// are valid until Close. Collectives take such buffers, or any slice of one.
func Alloc[T Element](c *Comm, n int) ([]T, error) {
	if c.closed.Load() {
		return nil, ErrClosed
	}
	size := int(unsafe.Sizeof(T(0)))
	if room := c.arena.End - c.free; n < 0 || n > room/size {
		return nil, fmt.Errorf("rank %d cannot allocate %d %v: %d of the %d bytes that NewSegment gave it are left",
			c.self.rank, n, typeOf[T](), room, c.arena.len())
	}
	start := c.free
	c.free += AllocSize(n * size)
	c.segment.memory.Prefault(start, n*size)
	return shm.Slice[T](c.memory[start : start+n*size]), nil
}

// Abort fails the communicator on every rank with the cause, unless it has already failed or is
// closed.
func (c *Comm) Abort(cause error) {
	if !c.closed.Load() {
		_ = c.fail(newError(Aborted, c.self.rank, []int{c.self.rank}, "rank %d aborted: %v", c.self.rank, cause).causedBy(cause))
	}
}

// Close frees the rank's goroutines, connections and buffers. It waits for no other rank. A call
// that is still in progress is aborted.
func (c *Comm) Close() (err error) {
	c.closeOnce.Do(func() {
		if busy := c.queue.close(); busy || !c.calling.TryLock() {
			c.Abort(ErrClosed)
			c.calling.Lock()
		}
		c.closed.Store(true)
		c.calling.Unlock()
		close(c.closing)
		c.running.Wait()
		_ = c.failure() // other hosts must hear the cause before they see the connections close
		if c.mesh != nil {
			c.mesh.Close()
		}
		c.self.slot.state.Store(left)
		ranksInProcess.Add(-1)
		err = c.segment.release()
	})
	return err
}

// failure returns the communicator's failure, or nil. It is cheap enough for a spinning loop.
func (c *Comm) failure() error {
	if c.segment.header.published.Load() == 0 {
		return nil
	}
	return c.fail(nil)
}

// fail ends the communicator with e unless it has already failed, and returns the first cause.
func (c *Comm) fail(e *Error) error {
	first := c.segment.fail(e)
	if first == nil {
		return ErrClosed
	}
	if c.mesh != nil {
		c.tellOnce.Do(func() { c.mesh.Tell(note{Failure: first}, c.config.Silence/4) })
	}
	return first
}
