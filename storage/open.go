package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"
)

const gcsScheme = "gs://"

var (
	schemePattern = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*://`)
	// What path libraries make of a bucket's URL. As a folder it would be lost with its machine.
	collapsedPattern = regexp.MustCompile(`^(gs|gcs|s3):/`)
)

// Open returns the store rooted at a folder or at gs://bucket/prefix. It creates nothing, and the
// root need not exist yet.
func Open(ctx context.Context, url string) (Store, error) {
	switch scheme := schemePattern.FindString(url); {
	case url == "":
		return nil, errors.New("the location is empty: give a folder or gs://bucket/prefix")
	case scheme == "" && collapsedPattern.MatchString(url):
		return nil, fmt.Errorf("%s looks like a URL that has lost a slash: write gs://bucket/prefix, or ./%[1]s for a folder", url)
	case scheme == "":
		return openLocal(url)
	case scheme == gcsScheme:
		return openGCS(ctx, url)
	default:
		return nil, fmt.Errorf("%s: %s is not supported: give a folder or gs://bucket/prefix", url, scheme)
	}
}

// IsLocal reports whether url is a path on this machine rather than a URL with a scheme.
func IsLocal(url string) bool { return !schemePattern.MatchString(url) }

// Split cuts a path or URL into its folder and its last element. The element is empty for
// the root of a file system or of a bucket.
func Split(url string) (dir, name string) {
	scheme := schemePattern.FindString(url)
	if scheme == "" {
		dir, name = filepath.Split(filepath.Clean(url))
		return filepath.Clean(dir), name
	}
	rest := strings.TrimRight(url[len(scheme):], "/")
	cut := strings.LastIndexByte(rest, '/')
	if cut < 0 {
		return scheme + rest, ""
	}
	return scheme + rest[:cut], rest[cut+1:]
}

// OpenFile opens the one file at a path or gs:// URL.
func OpenFile(ctx context.Context, url string) (Reader, error) {
	dir, name := Split(url)
	store, err := Open(ctx, dir)
	if err != nil {
		return nil, err
	}
	reader, err := store.Open(ctx, name)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return ownedReader{reader, store}, nil
}

type ownedReader struct {
	Reader
	store Store
}

func (r ownedReader) Close() error { return errors.Join(r.Reader.Close(), r.store.Close()) }

// ReadFile returns a whole file, or ErrTooLarge if it is longer than limit.
func ReadFile(ctx context.Context, store Store, name string, limit int64) (_ []byte, err error) {
	defer annotate(&err, "read", store.URL(name))
	reader, err := store.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	if reader.Size() > limit {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, reader.Size(), limit)
	}
	data := make([]byte, reader.Size())
	if n, err := reader.ReadAt(data, 0); n < len(data) {
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return nil, err
	}
	return data, nil
}
