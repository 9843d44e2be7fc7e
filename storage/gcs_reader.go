package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	cloud "cloud.google.com/go/storage"
	"golang.org/x/sync/errgroup"
)

// gcsReader reads one generation of an object, so it never mixes two files of one name.
type gcsReader struct {
	ctx    context.Context
	store  *gcs
	name   string
	object *cloud.ObjectHandle
	size   int64
}

func (s *gcs) Open(ctx context.Context, name string) (_ Reader, err error) {
	defer annotate(&err, "open", s.URL(name))
	attrs, err := s.attrs(ctx, name)
	if err != nil {
		return nil, err
	}
	if attrs.ContentEncoding == "gzip" {
		return nil, fmt.Errorf("%w: gzip content encoding allows no ranged reads; upload the file without it", ErrUnsupported)
	}
	return &gcsReader{ctx, s, name, s.object(name).Generation(attrs.Generation), attrs.Size}, nil
}

func (r *gcsReader) Size() int64  { return r.size }
func (r *gcsReader) Close() error { return nil }

func (r *gcsReader) ReadAt(p []byte, offset int64) (int, error) {
	n := int(max(0, min(int64(len(p)), r.size-offset)))
	err := fs.ErrInvalid
	if offset >= 0 {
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
	// A broken connection must not pass for a short file, which callers take for damage.
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New(err.Error())
	}
	return err
}
