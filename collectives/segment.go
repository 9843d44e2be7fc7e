package collectives

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/waypost/waypost/internal/shm"
)

const (
	protocol  = 2                         // of the segment's layout and of the connections
	magic     = 0x77706373<<32 | protocol // "wpcs"
	maxRanks  = 4096
	maxBytes  = 1 << 46
	batchSize = 256 // parts in one round of a call
	cacheLine = 64
)

// A segment holds a header, then for each rank a slot, a row of signals and an arena.
type header struct {
	magic        uint64
	ranks, arena int
	cores        int // of the creator, since a worker may be pinned to one
	session      atomic.Uint64

	// A failing rank claims a report, fills it and then publishes its number, so that one which
	// dies half-way hides nothing.
	claimed, published atomic.Uint32
	reports            [8]struct {
		length int
		json   [16 << 10]byte
	}
}

// A slot is what one rank shows to its host.
type slot struct {
	call    call
	offsets [batchSize]int // of the call's buffers, in the segment
	_       [cacheLine]byte

	bell shm.Bell // for the groups in which this rank is the host's first
	_    [cacheLine]byte

	process  atomic.Uint64
	state    atomic.Uint32
	rank     atomic.Int32
	beats    atomic.Uint64
	steps    atomic.Uint64 // twice the calls finished, plus one inside a call
	awaiting atomic.Int32
	waited   atomic.Int64
}

// The states of a slot.
const (
	absent = iota
	joined
	left
)

// thisProcess tells this process from others, whatever their pid namespaces.
var thisProcess = rand.Uint64() | 1

// A Segment is the shared memory of one host's ranks, for one session. Its methods may be called
// from any goroutine.
type Segment struct {
	memory *shm.Segment
	header *header
	layout layout

	mu      sync.Mutex
	users   int // joined ranks, plus one until Close
	closed  bool
	failure *Error
}

type layout struct{ slots, slotSize, rows, rowSize, arenas, size int }

func layOut(ranks, arena int) (l layout) {
	l.slots, l.slotSize = roundUp(int(unsafe.Sizeof(header{})), 2*cacheLine), roundUp(int(unsafe.Sizeof(slot{})), 2*cacheLine)
	l.rows, l.rowSize = l.slots+ranks*l.slotSize, roundUp(4*ranks, 2*cacheLine)
	l.arenas = roundUp(l.rows+ranks*l.rowSize, 4096)
	l.size = l.arenas + ranks*arena
	return l
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// AllocSize returns the room that an Alloc of so many bytes takes.
func AllocSize(bytes int) int { return roundUp(bytes, cacheLine) }

// NewSegment makes a segment for the ranks of one host. bytesPerRank is the most that one rank
// will allocate: the sum of AllocSize over its buffers. Memory is committed only by Alloc.
func NewSegment(ranks, bytesPerRank int) (*Segment, error) {
	if ranks < 1 || ranks > maxRanks || bytesPerRank < 0 || bytesPerRank > maxBytes/ranks {
		return nil, fmt.Errorf("a segment holds 1 to %d ranks and up to 64 TiB, not %d ranks of %d bytes", maxRanks, ranks, bytesPerRank)
	}
	arena := AllocSize(bytesPerRank)
	memory, err := shm.New("waypost-collectives", layOut(ranks, arena).size)
	if err != nil {
		return nil, err
	}
	h := &shm.Slice[header](memory.Bytes())[0]
	h.magic, h.ranks, h.arena, h.cores = magic, ranks, arena, runtime.NumCPU()
	return wrap(memory)
}

// OpenSegment maps the File of a segment that another process made, and takes the file over. Keep
// no other descriptor of it: closing one makes this process's ranks seem to have exited.
func OpenSegment(file *os.File) (*Segment, error) {
	memory, err := shm.Map(file)
	if err != nil {
		return nil, err
	}
	return wrap(memory)
}

func wrap(memory *shm.Segment) (*Segment, error) {
	if headers := shm.Slice[header](memory.Bytes()); len(headers) > 0 && headers[0].magic == magic {
		h := &headers[0]
		if l := layOut(h.ranks, h.arena); l.size == len(memory.Bytes()) {
			return &Segment{memory: memory, header: h, layout: l, users: 1}, nil
		}
	}
	return nil, errors.Join(fmt.Errorf("%s is not a collectives segment of this version", memory.File().Name()), memory.Close())
}

// File returns the file to pass to the host's other processes. It stays the segment's own.
func (s *Segment) File() *os.File { return s.memory.File() }

// Close frees this process's mapping, as soon as its ranks have closed their communicators too.
func (s *Segment) Close() error {
	s.mu.Lock()
	closed := s.closed
	s.closed = true
	s.mu.Unlock()
	if closed {
		return nil
	}
	return s.release()
}

func (s *Segment) retain() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users > 0 {
		s.users++
	}
	return s.users > 0
}

func (s *Segment) release() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users--; s.users > 0 {
		return nil
	}
	return s.memory.Close()
}

func (s *Segment) slot(i int) *slot {
	return &shm.Slice[slot](s.memory.Bytes()[s.layout.slots+i*s.layout.slotSize:])[0]
}

// signal returns the count of the times that one local rank has come to meet another.
func (s *Segment) signal(from, to int) *atomic.Uint32 {
	return &shm.Slice[atomic.Uint32](s.memory.Bytes()[s.layout.rows+from*s.layout.rowSize:])[to]
}

// Abort fails the communicator with the cause, unless it has already failed, and wakes every rank
// that waits. It is for a supervisor, which need not be a rank.
func (s *Segment) Abort(cause error) {
	_ = s.fail(newError(Aborted, -1, nil, "aborted: %v", cause).causedBy(cause))
}

// Err returns the communicator's failure as this host knows it: an *Error, or nil.
func (s *Segment) Err() error {
	if failure := s.fail(nil); failure != nil {
		return failure
	}
	return nil
}

// fail publishes e unless it is nil or comes too late, and returns the first failure.
func (s *Segment) fail(e *Error) *Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil || s.users == 0 {
		return s.failure
	}
	h := s.header
	if e != nil && h.published.Load() == 0 {
		s.failure = e
		n := h.claimed.Add(1)
		if int(n) <= len(h.reports) {
			text, _ := json.Marshal(e)
			h.reports[n-1].length = copy(h.reports[n-1].json[:], text)
		}
		// With every report claimed, their writers get a moment; then it is published without one.
		for try := 0; int(n) > len(h.reports) && try < 1000 && h.published.Load() == 0; try++ {
			time.Sleep(time.Millisecond)
		}
		if h.published.CompareAndSwap(0, n) {
			for i := range h.ranks {
				s.slot(i).bell.Ring()
			}
			return e
		}
	}
	if n := int(h.published.Load()); n > 0 {
		s.failure = newError(Aborted, -1, nil, "many ranks of this host failed at once")
		if n <= len(h.reports) {
			_ = json.Unmarshal(h.reports[n-1].json[:h.reports[n-1].length], s.failure)
		}
	}
	return s.failure
}

// A RankStatus says what one rank is doing.
type RankStatus struct {
	Rank       int
	Calls      int           // collectives finished
	Collective string        // the one it is in, or "" while it computes
	Awaiting   int           // a rank that it sleeps for, or -1
	Waited     time.Duration // as Comm.Waited
}

// Status describes the ranks of this host that have joined, without disturbing them.
func (s *Segment) Status() []RankStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		return nil
	}
	var ranks []RankStatus
	for i := range s.header.ranks {
		if slot := s.slot(i); slot.state.Load() != absent {
			ranks = append(ranks, slot.status())
		}
	}
	return ranks
}

func (s *slot) status() RankStatus {
	steps := s.steps.Load()
	status := RankStatus{Rank: int(s.rank.Load()), Calls: int(steps / 2), Awaiting: int(s.awaiting.Load()), Waited: time.Duration(s.waited.Load())}
	if steps%2 == 1 {
		status.Collective = s.call.String()
	}
	return status
}
