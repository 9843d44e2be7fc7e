package coordinator

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/wire"
)

// Checkpoint is an entry of the catalog, which is an index: storage is the authority.
type Checkpoint struct {
	Step   int64     `json:"step"`
	URL    string    `json:"url"`
	Bytes  int64     `json:"bytes"`
	Reason string    `json:"reason"`
	Time   time.Time `json:"time"` // defaults to the time of recording

	// The coordinator sets these.
	Job      string `json:"job"`
	Output   string `json:"output"`
	Sequence uint64 `json:"sequence"` // grows with each entry recorded
}

// CatalogUpdate is a change to the entries of one output.
type CatalogUpdate struct {
	Job, Output string
	Committed   []Checkpoint // in commit order; those already listed keep their entries
	DeletedURLs []string
	Replace     bool // drop the output's entries that are not in Committed
}

// CatalogQuery selects entries. Its zero value selects all.
type CatalogQuery struct {
	Job, Output string
	After       uint64 // only entries with a higher Sequence
}

// UpdateCatalog applies update exactly once. One that is too long for a message, which takes thousands
// of entries, goes in pieces, and a reader may see the catalog between them.
func (c *Client) UpdateCatalog(ctx context.Context, update CatalogUpdate) error {
	request := &pb.UpdateCatalogRequest{RequestId: rand.Text(), Job: update.Job, Output: urlText(update.Output), Replace: update.Replace}
	for _, url := range update.DeletedURLs {
		request.DeletedUrls = append(request.DeletedUrls, urlText(url))
	}
	for _, entry := range update.Committed {
		message := &pb.Checkpoint{Url: urlText(entry.URL), Step: entry.Step, Bytes: entry.Bytes, Reason: wire.Text(entry.Reason, 64)}
		if !entry.Time.IsZero() {
			message.Time = timestamppb.New(entry.Time)
		}
		request.Committed = append(request.Committed, message)
	}
	if proto.Size(request) > wire.MaxRequest && len(update.Committed)+len(update.DeletedURLs) > 1 {
		return c.updateInHalves(ctx, update)
	}
	if _, err := c.jobs.UpdateCatalog(ctx, request); err != nil {
		return fmt.Errorf("update the catalog: %w", err)
	}
	return nil
}

func (c *Client) updateInHalves(ctx context.Context, update CatalogUpdate) error {
	if update.Replace {
		listed, err := c.Checkpoints(ctx, CatalogQuery{Output: update.Output})
		if err != nil {
			return err
		}
		kept := map[string]bool{}
		for _, entry := range update.Committed {
			kept[urlText(entry.URL)] = true
		}
		update.Replace, update.DeletedURLs = false, slices.Clone(update.DeletedURLs)
		for _, entry := range listed {
			if entry.Output == urlText(update.Output) && !kept[entry.URL] {
				update.DeletedURLs = append(update.DeletedURLs, entry.URL)
			}
		}
	}
	half := (len(update.Committed) + len(update.DeletedURLs)) / 2
	commits := min(half, len(update.Committed))
	first, second := update, update
	first.Committed, second.Committed = update.Committed[:commits], update.Committed[commits:]
	first.DeletedURLs, second.DeletedURLs = update.DeletedURLs[:half-commits], update.DeletedURLs[half-commits:]
	if err := c.UpdateCatalog(ctx, first); err != nil {
		return err
	}
	return c.UpdateCatalog(ctx, second)
}

// Checkpoints lists entries in the order of recording.
func (c *Client) Checkpoints(ctx context.Context, query CatalogQuery) ([]Checkpoint, error) {
	found := []Checkpoint{}
	err := c.scan(ctx, query, false, func(entry Checkpoint) bool {
		found = append(found, entry)
		return true
	})
	return found, err
}

// WatchCheckpoints calls yield for each entry, present or future, until it returns false or ctx ends.
func (c *Client) WatchCheckpoints(ctx context.Context, query CatalogQuery, yield func(Checkpoint) bool) error {
	return c.scan(ctx, query, true, yield)
}

func (c *Client) scan(ctx context.Context, query CatalogQuery, wait bool, yield func(Checkpoint) bool) error {
	request := &pb.ListCheckpointsRequest{Job: query.Job, Output: urlText(query.Output), After: query.After, Wait: wait}
	for {
		page, err := c.jobs.ListCheckpoints(ctx, request)
		if err != nil {
			return fmt.Errorf("read the catalog: %w", err)
		}
		for _, e := range page.Checkpoints {
			if !yield(checkpointOf(e)) {
				return nil
			}
			request.After = e.Sequence
		}
		if !page.More && !wait {
			return nil
		}
	}
}

func checkpointOf(e *pb.Checkpoint) Checkpoint {
	return Checkpoint{e.Step, e.Url, e.Bytes, e.Reason, e.Time.AsTime(), e.Job, e.Output, e.Sequence}
}

// urlText copes with paths that are not UTF-8.
func urlText(url string) string { return wire.Text(url, wire.MaxURL) }
