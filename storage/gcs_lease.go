package storage

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
)

// A lease is an object that its holder keeps rewriting, each time only if nobody else has. A
// contender that sees the same generation for a whole period may replace it. The holder counts
// that period from before its write and the contender from after it, so no two clocks are ever
// compared. The terms are the object's metadata.
const (
	leaseID     = "waypost-lease"
	leaseHolder = "waypost-holder"
	leaseURL    = "waypost-url" // a lease found anywhere else is a copy, and void
	leasePeriod = "waypost-period"

	renewals = 5 // in each period
)

type lease struct {
	store   *gcs
	terms   map[string]string
	release func() error

	mu      sync.Mutex
	renewed time.Time // when the last successful write began
	lost    error
}

func (s *gcs) Lock(ctx context.Context, holder string) (_ Lock, err error) {
	defer annotate(&err, "lock", s.root)
	l := &lease{store: s, terms: map[string]string{
		leaseID: rand.Text(), leaseURL: s.root, leasePeriod: s.lease.String(),
		leaseHolder: strings.ToValidUTF8(holder[:min(len(holder), maxHolder)], ""),
	}}
	var generation int64
	// Losing a race to take the lease means watching the winner, which soon ends the loop.
	for err = ErrExist; errors.Is(err, ErrExist); {
		if generation, err = s.awaitLease(ctx); err == nil {
			generation, err = l.write(ctx, generation)
		}
	}
	if err != nil {
		return nil, err
	}
	ctx = context.WithoutCancel(ctx)
	renewing, stop := context.WithCancel(ctx)
	var renewer sync.WaitGroup
	renewer.Go(func() { l.renew(renewing, generation) })
	l.release = sync.OnceValue(func() (err error) {
		defer annotate(&err, "unlock", s.root)
		stop()
		renewer.Wait()
		l.lose("released")
		return l.remove(ctx)
	})
	return l, nil
}

// awaitLease returns the generation that may be replaced, which is 0 if there is no lease, or
// ErrLocked once the lease shows life.
func (s *gcs) awaitLease(ctx context.Context) (int64, error) {
	var watched int64
	var since time.Time
	for {
		asked := time.Now()
		attrs, err := s.attrs(ctx, LockName)
		if errors.Is(err, ErrNotExist) {
			return 0, nil
		}
		if err != nil {
			return 0, err
		}
		period, err := time.ParseDuration(attrs.Metadata[leasePeriod])
		switch {
		case err != nil || period > maxDuration || attrs.Metadata[leaseURL] != s.root:
			return attrs.Generation, nil //nolint:nilerr // what is not a lease on this store is void
		case watched == 0:
			watched, since = attrs.Generation, time.Now()
		case attrs.Generation != watched:
			return 0, lockedBy(attrs.Metadata[leaseHolder])
		case asked.Sub(since) >= period:
			return watched, nil
		}
		if err := sleep(ctx, min(period/(4*renewals), period-time.Since(since))); err != nil {
			return 0, fmt.Errorf("waiting for the lease of %s to run out: %w", attrs.Metadata[leaseHolder], err)
		}
	}
}

func (l *lease) write(ctx context.Context, replace int64) (int64, error) {
	began := time.Now()
	generation, err := l.store.write(ctx, LockName, replace, l.terms, upload([]byte(l.terms[leaseHolder])))
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.renewed = began
	}
	return generation, err
}

// renew rewrites the lease until ctx ends or another has it. It outlasts outages: a write that
// succeeds afterwards proves that nobody took over in between.
func (l *lease) renew(ctx context.Context, generation int64) {
	interval := l.store.lease / renewals
	for began := time.Now(); sleep(ctx, interval-time.Since(began)) == nil; {
		began = time.Now()
		attempt, cancel := context.WithTimeout(ctx, 2*interval)
		next, err := l.write(attempt, generation)
		cancel()
		if err == nil {
			generation = next
		}
		if !errors.Is(err, ErrExist) {
			continue
		}
		switch attrs, err := l.store.attrs(ctx, LockName); {
		case errors.Is(err, ErrNotExist):
			l.lose("removed")
			return
		case err != nil:
		case attrs.Metadata[leaseID] != l.terms[leaseID]:
			l.lose("taken over by " + attrs.Metadata[leaseHolder])
			return
		default: // a write that was given up on went through after all
			generation = attrs.Generation
		}
	}
}

func (l *lease) lose(how string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lost == nil {
		l.lost = fmt.Errorf("%w: %s", ErrLockLost, how)
	}
}

// remove deletes the lease if it is still this one. It looks again after each try, since a
// renewal that was cut off may land late. After one period the lease has run out anyway.
func (l *lease) remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, max(l.store.lease, cleanupTime))
	defer cancel()
	for {
		attrs, err := l.store.attrs(ctx, LockName)
		if errors.Is(err, ErrNotExist) || err == nil && attrs.Metadata[leaseID] != l.terms[leaseID] {
			return nil
		}
		if err == nil {
			err = l.store.deleteGeneration(ctx, LockName, attrs.Generation)
		}
		if err != nil {
			return err
		}
	}
}

func (l *lease) Release() error { return l.release() }

func (l *lease) Err() (err error) {
	defer annotate(&err, "lock", l.store.root)
	l.mu.Lock()
	defer l.mu.Unlock()
	// The monotonic clock stands still while a machine is suspended; the wall clock does not.
	age := max(time.Since(l.renewed), time.Since(l.renewed.Round(0)))
	if l.lost == nil && age > l.store.lease*9/10 {
		return fmt.Errorf("%w: it could not be renewed for %v", ErrLockLost, age.Round(time.Millisecond))
	}
	return l.lost
}
