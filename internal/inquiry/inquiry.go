// Package inquiry answers the dashboard's questions about a job's output. It runs in the job's first
// host or, once the job has ended, in whatever serves the page.
package inquiry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/checkpoint/convert"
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

const (
	tensorsAPage    = 100
	mostCheckpoints = 1000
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
		if o.URL == "" {
			return []checkpoint.Info{}, nil
		}
		infos, err := checkpoint.List(ctx, o.URL)
		return infos[max(0, len(infos)-mostCheckpoints):], err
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
		return placement(ctx, r)
	}
	return nil, fmt.Errorf("this host knows no topic %q: use one version of waypost", topic)
}

// holds reports whether url names a save's folder directly in the output.
func (o *Output) holds(url string) bool {
	name, inside := strings.CutPrefix(url, strings.TrimSuffix(o.URL, "/")+"/")
	return inside && o.URL != "" && strings.HasPrefix(name, "step-") && !strings.Contains(name, "/")
}

func describe(ctx context.Context, url, pattern string) (inspect.Description, error) {
	source, err := convert.Open(ctx, url)
	if err != nil {
		return inspect.Description{}, err
	}
	defer source.Close()
	return inspect.Describe(ctx, source, pattern)
}

func (o *Output) tensors(ctx context.Context, r Request) (_ any, err error) {
	o.mu.Lock()
	d := o.described
	o.mu.Unlock()
	if d.URL != r.Checkpoint {
		if d, err = describe(ctx, r.Checkpoint, ""); err != nil {
			return nil, err
		}
		o.mu.Lock()
		o.described = d
		o.mu.Unlock()
	}
	part := strings.ToLower(r.Tensor)
	found := slices.DeleteFunc(slices.Clone(d.Tensors), func(t inspect.Tensor) bool { return !strings.Contains(strings.ToLower(t.Name), part) })
	page := found[min(max(0, r.Offset), len(found)):]
	return map[string]any{"total": len(found), "page": tensorsAPage, "tensors": page[:min(len(page), tensorsAPage)]}, nil
}

func placement(ctx context.Context, r Request) (any, error) {
	d, err := describe(ctx, r.Checkpoint, r.Tensor)
	if i := slices.IndexFunc(d.Tensors, func(t inspect.Tensor) bool { return t.Name == r.Tensor }); i >= 0 {
		return d.Tensors[i], nil
	}
	return nil, errors.Join(fmt.Errorf("show the tensor %q", r.Tensor), err)
}
