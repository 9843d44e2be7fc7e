package agent

import (
	"errors"
	"time"

	"github.com/waypost/waypost/coordinator"
)

const (
	// echoDelay gives the host where a failure began the time to report it first.
	echoDelay  = time.Second
	minBackoff = 100 * time.Millisecond
	maxBackoff = 10 * time.Second
)

type failure struct {
	error
	fatal, echo, progress bool
}

func (f *failure) Unwrap() error { return f.error }

// Fatal marks err as one that a restart would not cure, unless it is a Failure or the end of the generation.
func Fatal(err error) error {
	if _, described := errors.AsType[*failure](err); described || errors.Is(err, coordinator.ErrGenerationEnded) {
		return err
	}
	return &failure{error: err, fatal: true}
}

// IsFatal reports whether Fatal marked err.
func IsFatal(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.fatal
}

// Failure describes the end of a generation that a restart may cure. echo says that err only
// reflects trouble on another host, and progress that the generation had completed a step.
func Failure(err error, echo, progress bool) error {
	return &failure{error: err, echo: echo, progress: progress}
}

// backoff is the pause after the next failure, which grows while the job makes no progress.
type backoff time.Duration

// fail ends a generation with its cause, and pauses before the next.
func (h *Host) fail(generation *coordinator.Generation, cause error, retry *backoff) error {
	if f, ok := errors.AsType[*failure](cause); ok {
		if f.progress {
			*retry = 0
		}
		if f.echo {
			select {
			case <-generation.Context().Done():
			case <-time.After(echoDelay):
			}
		}
	}
	if err := generation.Fail(h.ctx, cause); err != nil {
		return errors.Join(cause, err)
	}
	pause := time.After(time.Duration(*retry))
	*retry = min(max(2**retry, backoff(minBackoff)), backoff(maxBackoff))
	for {
		// A notice cuts the pause short: there is a deadline to meet.
		view, changed := h.Session.View()
		if view.End != nil || view.Notice != nil {
			return nil
		}
		select {
		case <-changed:
		case <-pause:
			return nil
		}
	}
}
