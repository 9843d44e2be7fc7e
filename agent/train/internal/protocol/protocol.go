// Package protocol is what a training agent and its workers say to each other. Both are the same
// binary, so it has no version.
//
// A worker gets one Setup. Each generation is then Prepare, Ready, Begin, any steps and sync
// points, Stop and Stopped.
package protocol

import (
	"context"
	"encoding/gob"
	"net"
	"os"
	"sync"
	"time"

	"github.com/waypost/waypost/agent/internal/link"
	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/internal/trace"
	"github.com/waypost/waypost/trainer"
	"github.com/waypost/waypost/trainer/data"
	"github.com/waypost/waypost/trainer/job"
)

// Buffers is the number of state buffers that a host has: the current one, the previous one, and
// one that a save may be reading.
const Buffers = 3

// Beats is how many times a worker says Alive within the heartbeat timeout.
const Beats = 5

// Mesh is what all ranks of a communicator share.
type Mesh struct {
	Peers       []collectives.Peer
	Session     string
	Secret      []byte
	Unencrypted bool
	Timeouts    job.Timeouts
}

// Join connects one rank.
func (m Mesh) Join(ctx context.Context, rank int, segment *collectives.Segment, listener net.Listener) (*collectives.Comm, error) {
	return collectives.Join(ctx, collectives.Config{
		Rank: rank, Peers: m.Peers, Session: m.Session, Segment: segment, Listener: listener, Secret: m.Secret, Unencrypted: m.Unencrypted,
		Timeout: m.Timeouts.Collective, JoinTimeout: m.Timeouts.Start, Silence: m.Timeouts.Heartbeat,
	})
}

// What the agent says.
type (
	// Setup comes with the host's state buffers.
	Setup struct {
		Job     *job.Job
		Config  []byte // of model.init
		Data    data.Sets
		Ranks   []int
		Host    []int // the ranks of all of the host's workers
		Overlap bool
		Threads int // of each rank
		Warm    int // how many of the buffers are certain to be used
	}
	// Prepare comes with the generation's segment for collectives.
	Prepare struct {
		Listen string // the address to listen on, if there are other hosts
	}
	// Begin starts the steps after At, from the state in Buffer.
	Begin struct {
		At         trainer.Position
		Buffer     int
		Initialize bool // fill Buffer from the seed first
		Validated  bool // the loss on the validation data at At is known
		Mesh       Mesh
	}
	// Ask opens a sync round, and gets an Answer.
	Ask struct{ Round uint64 }
	// Decide names the round's step. With Stop, the worker stays there.
	Decide struct {
		Round uint64
		Step  int64
		Stop  bool
	}
	// Release frees the buffer of the last Snapshot.
	Release struct{}
	// Record starts a recording at the next boundary, and Collect ends it. Each gets a Traced.
	Record  struct{ ID uint64 }
	Collect struct {
		ID    uint64
		Order trace.Order
	}
	// Stop ends the generation.
	Stop struct{}
)

// What a worker says.
type (
	// Alive says that the process still runs.
	Alive struct{}
	// Notice says that it was signalled.
	Notice struct{ Source string }
	// Ready gives the addresses that its ranks listen on.
	Ready struct{ Addresses []string }
	// Stepped says that Buffer holds the whole state at a position. The first of a generation
	// repeats Begin's position.
	Stepped struct {
		At             trainer.Position
		Buffer         int
		Loss, GradNorm float64
		Skipped        bool
		Took, DataWait time.Duration
		Pace           []int64  // now and then, each rank's mean
		Validation     *float64 // the agent's note of a later Validated
	}
	// Validated gives the validation loss of the last Stepped.
	Validated struct {
		Loss float64
		Took time.Duration
	}
	// Answer gives the first boundary that the worker has not passed.
	Answer struct {
		Round uint64
		Step  int64
	}
	// Snapshot hands the agent the buffer of the last Stepped, until Release.
	Snapshot struct {
		Sync  bool // this is the open round's step
		Stall time.Duration
	}
	// Traced gives the first step of a recording, or the recording, or why there is none.
	Traced struct {
		ID      uint64
		First   int64
		Ranks   []trace.Rank
		Refusal string
	}
	// Failed says why the worker cannot go on in this generation.
	Failed struct {
		Message    string
		Collective bool  // a collective failed, and a restart may help
		Culprits   []int // the ranks that it blames
	}
	// Stopped says that the worker has left its buffers alone, and will until the next Begin.
	Stopped struct{}
)

func init() {
	for _, message := range []any{
		Setup{}, Prepare{}, Begin{}, Ask{}, Decide{}, Release{}, Record{}, Collect{}, Stop{},
		Alive{}, Notice{}, Ready{}, Stepped{}, Validated{}, Answer{}, Snapshot{}, Traced{}, Failed{}, Stopped{},
	} {
		gob.Register(message)
	}
}

// A Conn carries messages. Any goroutine may Send, and one may Receive.
type Conn struct {
	*link.Conn
	sending sync.Mutex
	encoder *gob.Encoder
	decoder *gob.Decoder
}

// NewConn speaks the protocol over conn.
func NewConn(conn *link.Conn) *Conn {
	return &Conn{Conn: conn, encoder: gob.NewEncoder(conn), decoder: gob.NewDecoder(conn)}
}

// Send returns once the kernel holds the message, so it arrives even if the sender then dies.
func (c *Conn) Send(message any, files ...*os.File) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.Attach(files...)
	return c.encoder.Encode(&message)
}

// Receive returns the next message. Take gives the files that came with it.
func (c *Conn) Receive() (any, error) {
	var message any
	err := c.decoder.Decode(&message)
	return message, err
}
