package storage

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	cloud "cloud.google.com/go/storage"
	"golang.org/x/sync/errgroup"
)

const (
	maxCompose = 32 // sources of one compose request
	// cleanupTime bounds the deletion of parts, so that an outage does not hold up an abort.
	cleanupTime = 5 * time.Second
)

var partBuffers = sync.Pool{New: func() any { return new([partSize]byte) }}

// gcsWriter uploads a file as scratch objects of partSize, several at once, and composes them
// behind the head. A file that fits in one part takes one request.
type gcsWriter struct {
	ctx     context.Context // its cause is the first failure
	fail    context.CancelCauseFunc
	store   *gcs
	name    string
	scratch string
	layout  Layout
	buffer  []byte
	parts   []*part // every scratch object, in the order made
	flight  sync.WaitGroup
	closed  bool
}

type part struct {
	name       string
	generation int64 // 0 until it is known to exist
}

func (s *gcs) Create(ctx context.Context, name string, layout Layout) (_ Writer, err error) {
	defer annotate(&err, "create", s.URL(name))
	if err := checkName(name); err != nil {
		return nil, err
	}
	w := &gcsWriter{store: s, name: name, scratch: scratchName(name), layout: layout}
	w.ctx, w.fail = context.WithCancelCause(ctx)
	return w, nil
}

func (w *gcsWriter) Write(p []byte) (n int, err error) {
	defer annotate(&err, "write", w.store.URL(w.name))
	if w.closed {
		return 0, fs.ErrClosed
	}
	for n < len(p) && w.ctx.Err() == nil {
		if len(w.buffer) == w.store.part {
			w.sendBuffer()
			continue
		}
		if w.buffer == nil {
			w.buffer = partBuffers.Get().(*[partSize]byte)[:0]
		}
		taken := min(len(p)-n, w.store.part-len(w.buffer))
		w.buffer = append(w.buffer, p[n:n+taken]...)
		n += taken
	}
	return n, context.Cause(w.ctx)
}

func (w *gcsWriter) sendBuffer() {
	buffer := w.buffer
	w.buffer = nil
	w.send(upload(buffer), func() { partBuffers.Put((*[partSize]byte)(buffer[:partSize])) })
}

// send starts making the next part once the store has room for it, and calls done afterwards.
func (w *gcsWriter) send(request request, done func()) *part {
	p := &part{name: fmt.Sprintf("%s-%d", w.scratch, len(w.parts))}
	select {
	case w.store.uploads <- struct{}{}:
	case <-w.ctx.Done():
		return p
	}
	w.parts = append(w.parts, p)
	w.flight.Go(func() {
		var err error
		if p.generation, err = w.store.write(w.ctx, p.name, 0, nil, request); err != nil {
			w.fail(err)
		}
		done()
		<-w.store.uploads
	})
	return p
}

func (w *gcsWriter) wait() error {
	w.flight.Wait()
	return context.Cause(w.ctx)
}

func (w *gcsWriter) Commit(head []byte) (err error) {
	defer annotate(&err, "write", w.store.URL(w.name))
	if w.closed {
		return fs.ErrClosed
	}
	defer w.Abort()
	if err := checkHead(head, w.layout); err != nil {
		return err
	}
	last := upload(head, w.buffer)
	if len(w.parts) > 0 {
		if last, err = w.assemble(head); err != nil {
			return err
		}
	}
	_, err = w.store.write(w.ctx, w.name, 0, nil, last)
	return err
}

// assemble uploads what is left, and composes parts into larger ones until one request can
// compose the file.
func (w *gcsWriter) assemble(head []byte) (request, error) {
	if len(w.buffer) > 0 {
		w.sendBuffer()
	}
	sources := slices.Clone(w.parts)
	if len(head) > 0 {
		sources = slices.Insert(sources, 0, w.send(upload(head), func() {}))
	}
	for w.wait() == nil && len(sources) > w.store.compose {
		var larger []*part
		for group := range slices.Chunk(sources, w.store.compose) {
			larger = append(larger, w.send(w.compose(group), func() {}))
		}
		sources = larger
	}
	return w.compose(sources), w.wait()
}

func (w *gcsWriter) compose(parts []*part) request {
	return func(ctx context.Context, object *cloud.ObjectHandle, attrs cloud.ObjectAttrs) (*cloud.ObjectAttrs, error) {
		sources := make([]*cloud.ObjectHandle, len(parts))
		for i, p := range parts {
			sources[i] = w.store.object(p.name).Generation(p.generation)
		}
		composer := object.ComposerFrom(sources...)
		composer.ObjectAttrs = attrs
		return composer.Run(ctx)
	}
}

// Abort stops the uploads and deletes the parts. Those it cannot delete are scratch files.
func (w *gcsWriter) Abort() {
	if w.closed {
		return
	}
	w.closed = true
	w.fail(fs.ErrClosed)
	w.flight.Wait()
	if w.buffer != nil {
		partBuffers.Put((*[partSize]byte)(w.buffer[:partSize]))
	}
	group, ctx := errgroup.WithContext(context.WithoutCancel(w.ctx))
	group.SetLimit(4 * maxTransfers)
	for _, p := range w.parts {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, cleanupTime)
			defer cancel()
			if p.generation == 0 {
				return w.store.Delete(ctx, p.name)
			}
			return w.store.deleteGeneration(ctx, p.name, p.generation)
		})
	}
	_ = group.Wait()
}
