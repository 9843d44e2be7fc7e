package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"

	cloud "cloud.google.com/go/storage"
	"golang.org/x/sync/errgroup"
	"google.golang.org/api/googleapi"
)

// gcsReader reads one generation of an object, so it never mixes two files of one name.
type gcsReader struct {
	ctx    context.Context
	store  *gcs
	name   string
	object *cloud.ObjectHandle
	size   int64
	start  []byte // the file's first bytes
}

// startSize is how much comes with the request that opens a file, so that a small one takes no other.
const startSize = 32 << 10

func (s *gcs) Open(ctx context.Context, name string) (_ Reader, err error) {
	defer annotate(&err, "open", s.URL(name))
	if err := checkName(name); err != nil {
		return nil, err
	}
	r := &gcsReader{ctx: ctx, store: s, name: name}
	err = s.retry(ctx, func(ctx context.Context) error {
		body, err := s.object(name).NewRangeReader(ctx, 0, startSize)
		if answer, ok := errors.AsType[*googleapi.Error](err); ok && answer.Code == http.StatusRequestedRangeNotSatisfiable {
			r.size, r.start = 0, nil // only an empty file has no first byte
			return nil
		} else if err != nil {
			return err
		}
		defer body.Close()
		if body.Attrs.Decompressed || body.Attrs.ContentEncoding == "gzip" {
			return fmt.Errorf("%w: gzip content encoding allows no ranged reads; upload the file without it", ErrUnsupported)
		} else if body.Attrs.Size < 0 || body.Attrs.Generation <= 0 {
			return errors.New("the reply lacks the object's size or generation")
		}
		r.object, r.size = s.object(name).Generation(body.Attrs.Generation), body.Attrs.Size
		r.start = make([]byte, min(startSize, r.size))
		_, err = io.ReadFull(body, r.start)
		return err
	})
	if err != nil {
		return nil, notShort(err)
	}
	return r, nil
}

func (r *gcsReader) Size() int64  { return r.size }
func (r *gcsReader) Close() error { return nil }

func (r *gcsReader) ReadAt(p []byte, offset int64) (int, error) {
	n := int(max(0, min(int64(len(p)), r.size-offset)))
	err := fs.ErrInvalid
	if offset >= 0 && offset+int64(n) <= int64(len(r.start)) {
		copy(p[:n], r.start[offset:])
		err = context.Cause(r.ctx)
	} else if offset >= 0 {
		group, ctx := errgroup.WithContext(r.ctx)
		group.SetLimit(maxTransfers)
		for start := 0; start < n; start += partSize {
			group.Go(func() error { return r.fetch(ctx, p[start:min(start+partSize, n)], offset+int64(start)) })
		}
		err = group.Wait()
	}
	if annotate(&err, "read", r.store.URL(r.name)); err != nil {
		return 0, err
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// fetch fills p. A retry asks only for what is still missing.
func (r *gcsReader) fetch(ctx context.Context, p []byte, offset int64) error {
	err := r.store.retry(ctx, func(ctx context.Context) error {
		body, err := r.object.NewRangeReader(ctx, offset, int64(len(p)))
		if err != nil {
			return err
		}
		defer body.Close()
		n, err := io.ReadFull(body, p)
		p, offset = p[n:], offset+int64(n)
		return err
	})
	return notShort(err)
}

// notShort keeps a broken connection from passing for a short file, which callers take for damage.
func notShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New(err.Error())
	}
	return err
}
