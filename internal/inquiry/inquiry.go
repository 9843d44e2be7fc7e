// Package inquiry answers the dashboard's questions about a job's output. It runs in the job's first
// host or, once the job has ended, in whatever serves the page.
package inquiry

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/inspect"
	"github.com/waypost/waypost/internal/history"
	"github.com/waypost/waypost/storage"
)

// The topics. The read-only credential may ask those that start with "show/".
const (
	History     = "show/history"
	Memory      = "show/memory"
	Checkpoints = "show/checkpoints"
	Tensors     = "show/tensors"
	Placement   = "show/placement"
	Pin         = "pin"
	Unpin       = "unpin"
)

// A Request holds the arguments of any topic.
type Request struct {
	history.Query
	Rank       int    `json:"rank"`
	Checkpoint string `json:"checkpoint"` // a URL that Checkpoints gave
	Tensor     string `json:"tensor"`     // a name, or for Tensors a part of one
	Offset     int    `json:"offset"`
}

// A Chart is the reply to History.
type Chart struct {
	*history.View
	// Pace holds each rank's nanoseconds of computing per sample, while the job runs.
	Pace []int64 `json:"pace,omitempty"`
}

// An Output keeps what it has read, to answer again quickly. It is safe for concurrent use.
type Output struct {
	URL    string // empty if the job has none
	reader history.Reader

	mu        sync.Mutex
	store     storage.Store
	listed    []checkpoint.Info
	described inspect.Description
}

// Store opens the output when it is first needed. It is nil if there is none.
func (o *Output) Store(ctx context.Context) (_ storage.Store, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.store == nil && o.URL != "" {
		store, err := storage.Open(context.WithoutCancel(ctx), o.URL)
		if err != nil {
			return nil, err
		}
		o.store = store
	}
	return o.store, nil
}

// Close releases the store's connections.
func (o *Output) Close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.store != nil {
		_ = o.store.Close() // nothing is being written
		o.store = nil
	}
}

// History returns the stored history, and what live, if it is not nil, has yet to store.
func (o *Output) History(ctx context.Context, live *history.Writer, q history.Query) (*history.View, error) {
	store, err := o.Store(ctx)
	if err != nil {
		return nil, err
	}
	return o.reader.View(ctx, store, live, q)
}

// Answer returns a value for JSON.
func (o *Output) Answer(ctx context.Context, topic string, r Request) (any, error) {
	switch topic {
	case History:
		view, err := o.History(ctx, nil, r.Query)
		return Chart{View: view}, err
	case Memory:
		view, err := o.History(ctx, nil, history.Query{})
		if err != nil || view.Start == nil || r.Rank != 0 {
			return json.RawMessage(nil), err
		}
		return view.Start.Memory, nil
	case Checkpoints:
		return o.checkpoints(ctx)
	}
	if !o.holds(r.Checkpoint) {
		return nil, fmt.Errorf("%q is no checkpoint of this job", r.Checkpoint)
	}
	switch topic {
	case Pin:
		return checkpoint.Pin(ctx, r.Checkpoint)
	case Unpin:
		return checkpoint.Unpin(ctx, r.Checkpoint)
	case Tensors:
		return o.tensors(ctx, r)
	case Placement:
		return o.placement(ctx, r)
	}
	return nil, fmt.Errorf("this host knows no topic %q: use one version of waypost", topic)
}
