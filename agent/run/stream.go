package run

import (
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/waypost/waypost/agent/run/internal/protocol"
	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/internal/shm"
	"github.com/waypost/waypost/storage"
)

// A restore reaches each client through a window of several chunks: the agent reads into some while
// the client copies out of others. From a disk, chunks are small enough to stay in the cache.
const (
	diskChunk   = 2 << 20
	bucketChunk = 8 << 20
	maxReads    = 16 // of chunks at once, over all clients, unless that would leave one with fewer than two
	// spareChunks are not being read into, so that neither side waits for the other.
	spareChunks = 2
	// grain is a checksum block. A chunk that ended inside one would have it read twice.
	grain = 256 << 10
)

// A window is the shape of each client's.
type window struct{ chunks, size int }

func newWindow(info checkpoint.Info, workers int) window {
	reads, size := maxReads, bucketChunk
	if storage.IsLocal(info.URL) {
		reads, size = min(reads, runtime.GOMAXPROCS(0)), diskChunk
	}
	w := window{max(reads/workers, 2) + spareChunks, size}
	w.size = min(w.size, int(info.Bytes)/w.chunks/4096*4096+4096) // a small checkpoint is not worth a large window
	return w
}

// A stream is the bytes that one client wants: its tensors' boxes, end to end.
type stream struct {
	*worker
	id      int
	window  *shm.Segment
	slices  []checkpoint.Slice // what is left
	element int                // how far into the first
	sent    int                // chunks, and the offer
	taken   int
}

// transfer offers a checkpoint to the clients, and sends each what it wants.
func (r *run) transfer(ctx context.Context, c *call, reader *checkpoint.Reader) (err error) {
	info := reader.Info()
	shape := newWindow(info, len(r.workers))
	var streams []*stream
	defer func() {
		for _, s := range streams {
			// A client may still be copying, and must have its window before that is closed.
			for s.taken < s.sent {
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
		s := &stream{worker: w, id: c.requests[i].ID, sent: 1}
		if s.window, err = shm.New("waypost-window", shape.chunks*shape.size); err != nil {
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
	return shape.pump(ctx, reader, streams)
}

// pump reads batches into all chunks that the clients have freed, and sends them in order.
func (w window) pump(ctx context.Context, reader *checkpoint.Reader, streams []*stream) error {
	ctx, cancel := context.WithCancel(ctx)
	var reading []*batch
	defer func() {
		cancel()
		for _, b := range reading {
			<-b.read // it writes to the windows
		}
	}()
	for n := 0; ; {
		for len(reading) < w.chunks-spareChunks {
			b, err := w.newBatch(ctx, streams, n)
			if err != nil {
				return err
			} else if len(b.slices) == 0 {
				break
			}
			reading, n = append(reading, b), n+1
			go func() { b.read <- reader.ReadAll(ctx, b.slices, b.memory) }()
		}
		if len(reading) == 0 {
			return nil
		}
		b := reading[0]
		reading = reading[1:]
		if err := <-b.read; err != nil {
			return err
		}
		for i, s := range streams {
			if b.lengths[i] > 0 {
				s.sent++
				s.send(protocol.Reply{Type: protocol.Chunk, ID: s.id, Offset: b.offset, Bytes: b.lengths[i]})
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
			if s.taken++; answer.Problem != "" {
				s.taken = s.sent
				return nil, clientError{s.rank, answer}
			}
			return answer, nil
		case <-s.client.left:
			s.taken = s.sent
			return nil, fmt.Errorf("rank %d has ended", s.rank)
		case <-ctx.Done():
			s.taken = s.sent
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
	slices  []checkpoint.Slice
	memory  [][]byte
	offset  int   // in the windows
	lengths []int // by stream
	read    chan error
}

// newBatch plans the nth batch, once the clients have taken the one that had its place.
func (w window) newBatch(ctx context.Context, streams []*stream, n int) (*batch, error) {
	b := &batch{offset: n % w.chunks * w.size, lengths: make([]int, len(streams)), read: make(chan error, 1)}
	for i, s := range streams {
		for len(s.slices) > 0 && s.taken-1 <= n-w.chunks {
			if _, err := s.await(ctx); err != nil {
				return nil, err
			}
		}
		b.lengths[i] = s.fill(b, s.window.Bytes()[b.offset:][:w.size])
	}
	return b, nil
}

// fill adds as much of the stream to b as chunk holds, and returns its length.
func (s *stream) fill(b *batch, chunk []byte) (length int) {
	for len(s.slices) > 0 {
		slice := s.slices[0]
		total := slice.Box.Elements()
		// Eight elements of any dtype fill whole bytes.
		end := min(total, s.element+(len(chunk)-length)/slice.DType.Bits()*8)
		if cut := end - end%(grain/slice.DType.Bits()*8); end < total && (cut > s.element || length > 0) {
			end = max(cut, s.element)
		}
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
