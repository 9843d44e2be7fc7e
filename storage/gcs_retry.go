package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"time"

	cloud "cloud.google.com/go/storage"
	"google.golang.org/api/googleapi"

	"github.com/waypost/waypost/internal/tap"
	"github.com/waypost/waypost/storage/internal/probe"
)

// firstPause comes before the first retry. Tests shorten it.
var firstPause = 20 * time.Millisecond

// retry repeats an idempotent request until it succeeds, fails for good, or s.timeout is over.
// The client's own retries are off, since they wait forever on a request that stalls. Here the
// first attempt gets an eighth of the time, and each that runs out doubles it for the next.
func (s *gcs) retry(ctx context.Context, request func(context.Context) error) error {
	return s.retryAs(ctx, tap.Request, "", request)
}

// retryAs is retry, and says what a drill is told of each attempt.
func (s *gcs) retryAs(ctx context.Context, op tap.Op, name string, request func(context.Context) error) error {
	deadline := time.Now().Add(s.timeout)
	patience, pause := s.timeout/8, firstPause
	for attempts := 1; ; attempts++ {
		attempt, cancel := context.WithTimeout(ctx, min(patience, time.Until(deadline)))
		err := probe.Drill(attempt, op, s.URL(name), func() error { return request(attempt) })
		stalled := attempt.Err() != nil
		cancel()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case stalled:
			patience *= 2
			err = errors.New("no answer")
		case !transient(err):
			return translate(err)
		}
		wait := pause/2 + rand.N(pause/2)
		if time.Until(deadline) <= wait {
			return fmt.Errorf("gave up on Cloud Storage after %v and %d attempts: %w", s.timeout, attempts, err)
		}
		if err := sleep(ctx, wait); err != nil {
			return err
		}
		pause = min(2*pause, s.timeout/16)
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

func transient(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || cloud.ShouldRetry(err)
}

// translate maps the service's answers to the shared errors. A failed precondition is ErrExist.
func translate(err error) error {
	if errors.Is(err, cloud.ErrObjectNotExist) {
		return ErrNotExist
	}
	if errors.Is(err, cloud.ErrBucketNotExist) {
		return errors.New("the bucket does not exist")
	}
	if answer, ok := errors.AsType[*googleapi.Error](err); ok {
		switch answer.Code {
		case http.StatusPreconditionFailed:
			return ErrExist
		case http.StatusUnauthorized, http.StatusForbidden:
			return fmt.Errorf("%w: %w", ErrPermission, err)
		}
	}
	return err
}
