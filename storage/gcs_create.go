package storage

import (
	"context"
	"crypto/rand"
	"errors"
	"hash/crc32"
	"maps"

	cloud "cloud.google.com/go/storage"

	"github.com/waypost/waypost/internal/tap"
)

const (
	// writeKey is the metadata entry that tells one write of an object from every other.
	writeKey    = "waypost-write"
	contentType = "application/octet-stream"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A request makes one attempt to write an object with the given attributes.
type request func(context.Context, *cloud.ObjectHandle, cloud.ObjectAttrs) (*cloud.ObjectAttrs, error)

// write creates name, or replaces the given generation if that is not 0, and returns the new one.
// When a reply is lost, the retry finds the name taken; a token then shows by whom.
func (s *gcs) write(ctx context.Context, name string, replace int64, metadata map[string]string, send request) (int64, error) {
	if err := checkName(name); err != nil {
		return 0, err
	}
	token := rand.Text()
	want := cloud.ObjectAttrs{Name: s.prefix + name, ContentType: contentType, Metadata: map[string]string{writeKey: token}}
	maps.Copy(want.Metadata, metadata)
	object := s.object(name).If(cloud.Conditions{DoesNotExist: replace == 0, GenerationMatch: replace})
	var got *cloud.ObjectAttrs

	err := s.retryAs(ctx, tap.Write, name, func(ctx context.Context) (err error) {
		got, err = send(ctx, object, want)
		return err
	})
	if errors.Is(err, ErrExist) {
		got, err = s.attrs(ctx, name)
		if errors.Is(err, ErrNotExist) || err == nil && got.Metadata[writeKey] != token {
			err = ErrExist
		}
	}
	if err != nil {
		return 0, err
	}
	return got.Generation, nil
}

// upload sends its pieces as one object in one request, with a checksum that the service checks.
func upload(pieces ...[]byte) request {
	return func(ctx context.Context, object *cloud.ObjectHandle, attrs cloud.ObjectAttrs) (*cloud.ObjectAttrs, error) {
		w := object.NewWriter(ctx)
		w.ObjectAttrs, w.ChunkSize, w.SendCRC32C, w.DisableAutoChecksum = attrs, 0, true, true
		for _, piece := range pieces {
			w.CRC32C = crc32.Update(w.CRC32C, castagnoli, piece)
		}
		var err error
		for _, piece := range pieces {
			if err == nil && len(piece) > 0 {
				_, err = w.Write(piece)
			}
		}
		// Close knows the service's answer; a failed Write may know only of a closed pipe.
		if closeErr := w.Close(); closeErr != nil {
			err = closeErr
		}
		return w.Attrs(), err
	}
}

func (s *gcs) Put(ctx context.Context, name string, data []byte) (err error) {
	defer annotate(&err, "write", s.URL(name))
	_, err = s.write(ctx, name, 0, nil, upload(data))
	return err
}

func (s *gcs) Clone(ctx context.Context, src, dst string) (err error) {
	source, err := s.attrs(ctx, src)
	if annotate(&err, "clone", s.URL(src)); err != nil {
		return err
	}
	defer annotate(&err, "clone to", s.URL(dst))
	resume := ""
	_, err = s.write(ctx, dst, 0, nil, func(ctx context.Context, object *cloud.ObjectHandle, attrs cloud.ObjectAttrs) (*cloud.ObjectAttrs, error) {
		copier := object.CopierFrom(s.object(src).Generation(source.Generation))
		copier.ObjectAttrs, copier.RewriteToken = attrs, resume
		defer func() { resume = copier.RewriteToken }()
		return copier.Run(ctx)
	})
	return err
}
