package storage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	cloud "cloud.google.com/go/storage"
	"google.golang.org/api/iterator"
)

const (
	partSize     = 4 << 20 // the most that one request carries
	maxTransfers = 12      // parts that a store uploads at once, and that one read fetches at once
	pageSize     = 1000
)

var bucketPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]$`)

// gcs is a Store below a prefix of a bucket.
type gcs struct {
	client  *cloud.Client
	bucket  *cloud.BucketHandle
	root    string // gs://bucket/prefix
	prefix  string // empty, or ending in a slash
	part    int    // partSize, but less in tests, like the next two
	page    int
	compose int
	timeout time.Duration
	lease   time.Duration
	uploads chan struct{} // holds one token for each part in flight
}

func openGCS(ctx context.Context, url string) (_ Store, err error) {
	defer annotate(&err, "open", url)
	s := &gcs{root: strings.TrimRight(url, "/"), part: partSize, page: pageSize, compose: maxCompose, uploads: make(chan struct{}, maxTransfers)}
	bucket, prefix, _ := strings.Cut(strings.TrimPrefix(s.root, gcsScheme), "/")
	if !bucketPattern.MatchString(bucket) || checkDir(prefix) != nil {
		return nil, errors.New(`want gs://bucket/prefix, with a lower-case bucket and no empty, "." or ".." element`)
	}
	if prefix != "" {
		s.prefix = prefix + "/"
	}
	if s.timeout, err = durationSetting("WAYPOST_GCS_TIMEOUT", 2*time.Minute); err != nil {
		return nil, err
	}
	if s.lease, err = durationSetting("WAYPOST_GCS_LEASE", 15*time.Second); err != nil {
		return nil, err
	}
	// The client keeps its context for refreshing credentials.
	if s.client, err = cloud.NewClient(context.WithoutCancel(ctx), cloud.WithJSONReads()); err != nil {
		return nil, err
	}
	s.client.SetRetry(cloud.WithPolicy(cloud.RetryNever)) // see retry
	s.bucket = s.client.Bucket(bucket)
	return s, nil
}

const maxDuration = time.Hour

func durationSetting(variable string, fallback time.Duration) (time.Duration, error) {
	text := os.Getenv(variable)
	if text == "" {
		return fallback, nil
	}
	value, err := time.ParseDuration(text)
	if err != nil || value < 10*time.Millisecond || value > maxDuration {
		return 0, fmt.Errorf("%s=%q: want a duration from 10ms to 1h, such as %v", variable, text, fallback)
	}
	return value, nil
}

func (s *gcs) URL(name string) string {
	if name == "" {
		return s.root
	}
	return s.root + "/" + name
}

func (s *gcs) Close() error { return s.client.Close() }

func (s *gcs) object(name string) *cloud.ObjectHandle { return s.bucket.Object(s.prefix + name) }

func (s *gcs) attrs(ctx context.Context, name string) (attrs *cloud.ObjectAttrs, err error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	err = s.retry(ctx, func(ctx context.Context) (err error) {
		attrs, err = s.object(name).Attrs(ctx)
		return err
	})
	return attrs, err
}

func (s *gcs) Stat(ctx context.Context, name string) (_ Info, err error) {
	defer annotate(&err, "stat", s.URL(name))
	attrs, err := s.attrs(ctx, name)
	if err != nil {
		return Info{}, err
	}
	return Info{Name: name, Size: attrs.Size, ModTime: attrs.Updated}, nil
}

func (s *gcs) List(ctx context.Context, dir string) ([]Info, error) { return s.list(ctx, dir, "/") }
func (s *gcs) Walk(ctx context.Context, dir string) ([]Info, error) { return s.list(ctx, dir, "") }

func (s *gcs) list(ctx context.Context, dir, delimiter string) (infos []Info, err error) {
	defer annotate(&err, "list", s.URL(dir))
	if err := checkDir(dir); err != nil {
		return nil, err
	}
	query := &cloud.Query{Prefix: s.prefix, Delimiter: delimiter}
	if dir != "" {
		query.Prefix += dir + "/"
	}
	if err := query.SetAttrSelection([]string{"Name", "Size", "Updated"}); err != nil {
		return nil, err
	}
	for token := ""; ; {
		var page []*cloud.ObjectAttrs
		err := s.retry(ctx, func(ctx context.Context) error {
			page = nil
			next, err := iterator.NewPager(s.bucket.Objects(ctx, query), s.page, token).NextPage(&page)
			if err == nil {
				token = next
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		for _, attrs := range page {
			info := Info{Name: attrs.Name, Size: attrs.Size, ModTime: attrs.Updated}
			if attrs.Prefix != "" {
				info = Info{Name: strings.TrimSuffix(attrs.Prefix, "/"), Dir: true}
			}
			// This leaves out the "folder/" placeholders that other tools make.
			if name, ok := strings.CutPrefix(info.Name, s.prefix); ok && checkName(name) == nil && name != dir {
				info.Name = name
				infos = append(infos, info)
			}
		}
		if token == "" {
			return sortByName(infos), nil
		}
	}
}

func (s *gcs) Delete(ctx context.Context, name string) (err error) {
	defer annotate(&err, "delete", s.URL(name))
	attrs, err := s.attrs(ctx, name)
	if errors.Is(err, ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return s.deleteGeneration(ctx, name, attrs.Generation)
}

// deleteGeneration deletes one version of a file, so that a retry cannot hit a later one.
func (s *gcs) deleteGeneration(ctx context.Context, name string, generation int64) error {
	err := s.retry(ctx, s.object(name).If(cloud.Conditions{GenerationMatch: generation}).Delete)
	if errors.Is(err, ErrNotExist) || errors.Is(err, ErrExist) {
		return nil
	}
	return err
}
