package run

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/agent/run/internal/protocol"
	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/internal/shm"
	"github.com/waypost/waypost/storage"
)

// A restore reaches each client through a window of two chunks: the agent reads into one while the
// client copies out of the other. From a disk, chunks are small enough to stay in the cache.
const (
	chunkPerCore = 2 << 20
	maxChunk     = 64 << 20
)

func (r *run) restore(c *call, m *manager) {
	head := c.requests[0]
	r.task(func() func() {
		ctx, cancel := context.WithTimeout(r.waits, c.timeout)
		defer cancel()
		accept := func(reader *checkpoint.Reader) error {
			if head.Verify && r.generation.Index == 0 {
				if err := reader.Verify(ctx, nil); err != nil {
					return err
				}
			}
			return r.transfer(ctx, c, reader)
		}
		var result checkpoint.Restored
		err := r.agree(c)
		switch {
		case err != nil:
		case head.Source != "":
			var reader *checkpoint.Reader
			if reader, err = checkpoint.Open(ctx, head.Source); err == nil {
				defer reader.Close()
				result.Info, err = reader.Info(), accept(reader)
			}
		default:
			result, err = m.Restore(ctx, checkpoint.Ranks{}, checkpoint.RestoreOptions{Step: head.Step, Finite: head.Finite, Accept: accept})
		}
		reply := protocol.Reply{Step: result.Step, URL: result.URL}
		for _, skipped := range result.Skipped {
			reply.Skipped = append(reply.Skipped, skipped.Error())
		}
		return func() {
			if result.Found {
				r.saved, r.progress.Step = result.Step, result.Step
				r.host.Session.SetProgress(r.progress)
				r.host.Emit(event.Restored{Step: result.Step, URL: result.URL})
			}
			r.finish(c, reply, err)
		}
	})
}

// A stream is the bytes that one client wants: its tensors' boxes, end to end.
type stream struct {
	*worker
	id      int
	window  *shm.Segment
	slices  []checkpoint.Slice // what is left
	element int                // how far into the first
	untaken int                // chunks
}

// transfer offers a checkpoint to the clients, and sends each what it wants.
func (r *run) transfer(ctx context.Context, c *call, reader *checkpoint.Reader) (err error) {
	size, info := maxChunk, reader.Info()
	if storage.IsLocal(info.URL) {
		size = min(size, chunkPerCore*max(1, runtime.GOMAXPROCS(0)/len(r.workers)/2))
	}
	var streams []*stream
	defer func() {
		for _, s := range streams {
			// A client may still be copying, and must have its window before that is closed.
			for s.untaken > 0 {
				_, lateErr := s.await(ctx)
				err = errors.Join(err, lateErr)
			}
			s.window.Close()
		}
	}()
	for i, w := range r.workers {
		offer, err := protocol.NewOffer(ctx, reader, w.rank, r.door.world)
		if err != nil {
			return err
		}
		s := &stream{worker: w, id: c.requests[i].ID, untaken: 1}
		if s.window, err = shm.New("waypost-window", 2*size); err != nil {
			return err
		}
		streams = append(streams, s)
		w.client.send(protocol.Reply{Type: protocol.Offered, ID: s.id, Step: info.Step, URL: info.URL, Offer: offer}, s.window.File())
	}
	for _, s := range streams {
		if err := s.learn(ctx, reader.Tree().Names); err != nil {
			return fmt.Errorf("%s: %w", info.URL, err)
		}
	}
	for offset := 0; ; offset = size - offset {
		var batch batch
		lengths := make([]int, len(streams))
		for i, s := range streams {
			if s.untaken == 2 {
				if _, err := s.await(ctx); err != nil {
					return err
				}
			}
			lengths[i] = s.fill(&batch, s.window.Bytes()[offset:][:size])
		}
		if len(batch.slices) == 0 {
			return nil
		}
		if err := reader.ReadAll(ctx, batch.slices, batch.memory); err != nil {
			return err
		}
		for i, s := range streams {
			if lengths[i] > 0 {
				s.untaken++
				s.send(protocol.Reply{Type: protocol.Chunk, ID: s.id, Offset: offset, Bytes: lengths[i]})
			}
		}
	}
}

// await returns the client's answer to its oldest offer or chunk.
func (s *stream) await(ctx context.Context) (*protocol.Request, error) {
	for {
		select {
		case answer := <-s.client.answers:
			if answer.ID != s.id {
				continue
			}
			if s.untaken--; answer.Problem != "" {
				s.untaken = 0
				return nil, clientError{s.rank, answer}
			}
			return answer, nil
		case <-s.client.left:
			s.untaken = 0
			return nil, fmt.Errorf("rank %d has ended", s.rank)
		case <-ctx.Done():
			s.untaken = 0
			return nil, fmt.Errorf("wait for rank %d to take its tensors: %w", s.rank, context.Cause(ctx))
		}
	}
}

// A clientError is a client's reason to end a restore. In answer to an offer, it is a mismatch.
type clientError struct {
	rank   int
	answer *protocol.Request
}

func (e clientError) Error() string { return fmt.Sprintf("rank %d: %s", e.rank, e.answer.Problem) }

func (e clientError) Is(target error) bool {
	return target == checkpoint.ErrMismatch && e.answer.Type == protocol.Want
}

// learn finds out what the client wants.
func (s *stream) learn(ctx context.Context, names []string) error {
	want, err := s.await(ctx)
	if err == nil {
		err = want.State.Validate()
	}
	if err != nil {
		return err
	}
	for i, index := range want.State.Tensors {
		if i >= len(want.Sources) || want.Sources[i] < 0 || want.Sources[i] >= len(names) {
			return fmt.Errorf("rank %d wants a tensor that was not offered", s.rank)
		}
		kind := &want.State.Kinds[index]
		for _, box := range kind.Boxes {
			if box.Elements() > 0 {
				s.slices = append(s.slices, checkpoint.Slice{Name: names[want.Sources[i]], Box: box, Rank: s.rank, DType: kind.DType})
			}
		}
	}
	return nil
}

// A batch is one chunk of every stream. Read together, they share the blocks that several need.
type batch struct {
	slices []checkpoint.Slice
	memory [][]byte
}

// fill adds as much of the stream to b as chunk holds, and returns its length.
func (s *stream) fill(b *batch, chunk []byte) (length int) {
	for len(s.slices) > 0 {
		slice := s.slices[0]
		total := slice.Box.Elements()
		// Eight elements of any dtype fill whole bytes.
		end := min(total, s.element+(len(chunk)-length)/slice.DType.Bits()*8)
		if end == s.element {
			break
		}
		for _, box := range slice.Box.Range(s.element, end) {
			n := slice.DType.Bytes(box.Elements())
			slice.Box = box
			b.slices, b.memory, length = append(b.slices, slice), append(b.memory, chunk[length:length+n]), length+n
		}
		if s.element = end; end == total {
			s.slices, s.element = s.slices[1:], 0
		}
	}
	return length
}
