// Package protocol is what an agent and its client processes say to each other. docs/protocol.md
// describes it for those who write a client.
package protocol

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/waypost/waypost/checkpoint"
)

// Version changes whenever an old client and a new agent would misunderstand each other.
// The framing, Hello and a Fatal message never change.
const Version = 1

// maxFrame limits a message. A state of a million tensors takes about 60 MiB.
const maxFrame = 1 << 30

// What a client sends.
const (
	Hello   = "hello"   // first; answered with the Page
	Open    = "open"    // collective: a manager
	Reserve = "reserve" // answered with a manager's staging memory
	Save    = "save"    // collective: answered with Released and the outcome
	Need    = "need"    // a newer snapshot waits for the staging memory
	Restore = "restore" // collective: answered with an Offer and Chunks for each checkpoint tried
	Want    = "want"    // answers an Offer
	Took    = "took"    // answers a Chunk
	List    = "list"    // answered with the steps in the output
	Reach   = "reach"   // answered with a Verdict
	Close   = "close"   // a manager
	Bye     = "bye"     // the process ends in good order
)

// What an agent sends.
const (
	Done     = "done" // the last answer to a request
	Released = "released"
	Offered  = "offer"
	Chunk    = "chunk"
	Fatal    = "fatal" // the last message
)

// A Request is any message from a client. Its answers carry its ID.
type Request struct {
	Type string `json:"type"`
	ID   int    `json:"id"`
	// Problem says why this rank cannot do its part. A collective request then fails on all ranks.
	Problem string `json:"problem"`

	Version   int `json:"version"`
	LocalRank int `json:"local_rank"`

	Manager int      `json:"manager"`
	Options *Options `json:"options"`

	Bytes    int    `json:"bytes"`
	Resident uint64 `json:"resident"` // the process's own memory

	Step     *int64                       `json:"step"`
	Reason   string                       `json:"reason"`
	Metrics  map[string]checkpoint.Metric `json:"metrics"`
	Metadata map[string]string            `json:"metadata"`
	Stall    float64                      `json:"stall"`
	State    *State                       `json:"state"`

	// Source is a REF to restore from without a manager.
	Source string `json:"source"`
	Finite bool   `json:"finite"`
	Verify bool   `json:"verify"` // check all of a checkpoint before offering it
	// Sources holds, for each tensor of a Want's State, the offered tensor that fills it.
	Sources []int `json:"sources"`
}

// Options configure a manager. Times are in seconds.
type Options struct {
	Out       string          `json:"out"`
	Keep      checkpoint.Keep `json:"keep"`
	StartOver bool            `json:"start_over"`
	Compress  bool            `json:"compress"`
	Period    float64         `json:"period"`
	Timeout   float64         `json:"timeout"`
}

// A Reply is any message from an agent.
type Reply struct {
	Type  string `json:"type"`
	ID    int    `json:"id"`
	Error *Error `json:"error,omitempty"`

	Rank    int `json:"rank,omitempty"`
	World   int `json:"world,omitempty"`
	Workers int `json:"workers,omitempty"` // on this host

	URL      string   `json:"url,omitempty"` // empty if a save gave way, or nothing was found
	Step     int64    `json:"step"`
	Steps    []int64  `json:"steps,omitempty"`
	Skipped  []string `json:"skipped,omitempty"`
	Offer    *Offer   `json:"offer,omitempty"`
	Verdict  *Verdict `json:"verdict,omitempty"`
	Offset   int      `json:"offset,omitempty"` // of a Chunk, in the window that came with the Offer
	Bytes    int      `json:"bytes,omitempty"`
	Attached bool     `json:"attached,omitempty"` // a file comes with it
}

// A Verdict says what a boundary is.
type Verdict struct {
	// Reason is why to save, or empty.
	Reason string `json:"reason"`
	Stop   bool   `json:"stop"`
	// Exit says that the rank has gone past the step at which the job ended.
	Exit bool `json:"exit"`
}

// An Error has a kind, by which a client chooses its exception.
type Error struct {
	Kind    string `json:"kind"`
	Message string `json:"message"`
}

// The errors that have a kind, beside checkpoint's.
var (
	ErrVersion = errors.New("version mismatch")
	ErrMemory  = errors.New("not enough memory")
)

var kinds = []struct {
	name  string
	cause error
}{
	{"version", ErrVersion}, {"version", checkpoint.ErrNewer}, {"memory", ErrMemory}, {"busy", checkpoint.ErrBusy},
	{"not_restored", checkpoint.ErrNotRestored}, {"mismatch", checkpoint.ErrMismatch}, {"diverged", checkpoint.ErrDiverged},
	{"damaged", checkpoint.ErrDamaged}, {"not_found", checkpoint.ErrNotFound}, {"timeout", context.DeadlineExceeded},
}

// NewError describes err, which may be nil.
func NewError(err error) *Error {
	if err == nil {
		return nil
	}
	for _, kind := range kinds {
		if errors.Is(err, kind.cause) {
			return &Error{kind.name, err.Error()}
		}
	}
	return &Error{"other", err.Error()}
}

// Write sends a message: its length in four bytes, little-endian, and its JSON.
func Write(w io.Writer, message any) error {
	body, err := json.Marshal(message)
	if err == nil {
		_, err = w.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...))
	}
	return err
}

// Read receives a message. The error is io.EOF only between messages.
func Read(r io.Reader, message any) error {
	var size uint32
	if err := binary.Read(r, binary.LittleEndian, &size); err != nil {
		return err
	}
	if size > maxFrame {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", size, maxFrame)
	}
	body, err := io.ReadAll(io.LimitReader(r, int64(size)))
	if err != nil {
		return err
	} else if len(body) < int(size) {
		return io.ErrUnexpectedEOF
	}
	return json.Unmarshal(body, message)
}
