package collectives_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/waypost/waypost/collectives"
)

// patience is the deadline of everything that should succeed.
const patience = time.Minute

var secret = []byte("a secret that only these tests use")

// tester is what testing.T and rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Errorf(format string, args ...any)
	Cleanup(func())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// configure returns a config for each rank. A placement has a letter for each rank: its host.
func configure(t tester, placement string, bytesPerRank int) []collectives.Config {
	configs := make([]collectives.Config, len(placement))
	peers := make([]collectives.Peer, len(placement))
	segments := map[string]*collectives.Segment{}
	for rank, host := range strings.Split(placement, "") {
		if segments[host] == nil {
			segment := must(collectives.NewSegment(strings.Count(placement, host), bytesPerRank))
			t.Cleanup(func() { segment.Close() })
			segments[host] = segment
		}
		listener := must(net.Listen("tcp4", "127.0.0.1:0"))
		t.Cleanup(func() { listener.Close() })
		peers[rank] = collectives.Peer{Host: host, Addr: listener.Addr().String()}
		configs[rank] = collectives.Config{
			Rank: rank, Peers: peers, Session: "now", Segment: segments[host], Listener: listener, Secret: secret,
			Timeout: patience, JoinTimeout: patience,
		}
	}
	return configs
}

// each runs f for n ranks at once.
func each(n int, f func(rank int) error) []error {
	errs := make([]error, n)
	var ranks sync.WaitGroup
	for rank := range n {
		ranks.Go(func() { errs[rank] = f(rank) })
	}
	ranks.Wait()
	return errs
}

// succeed runs f on all ranks at once. One's error stops the others.
func succeed(t tester, comms []*collectives.Comm, f func(rank int, c *collectives.Comm) error) {
	t.Helper()
	errs := each(len(comms), func(rank int) error {
		err := f(rank, comms[rank])
		if err != nil {
			comms[rank].Abort(err)
		}
		return err
	})
	if err := errors.Join(errs...); err != nil {
		t.Fatalf("%v", err)
	}
}

// join runs the ranks as goroutines.
func join(t tester, configs []collectives.Config) []*collectives.Comm {
	t.Helper()
	comms := make([]*collectives.Comm, len(configs))
	errs := each(len(configs), func(rank int) (err error) {
		comms[rank], err = collectives.Join(context.Background(), configs[rank])
		return err
	})
	if err := errors.Join(errs...); err != nil {
		t.Fatalf("%v", err)
	}
	for _, c := range comms {
		t.Cleanup(func() { c.Close() })
	}
	return comms
}

func wantFailure(t tester, err error, kind collectives.Kind, ranks []int, phrases ...string) {
	t.Helper()
	failure, ok := errors.AsType[*collectives.Error](err)
	if !ok || failure.Kind != kind || ranks != nil && !slices.Equal(failure.Ranks, ranks) {
		t.Fatalf("got %v (%#v), want %s of ranks %v", err, failure, kind, ranks)
	}
	wantText(t, err, phrases...)
}

func wantText(t tester, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want an error with %q", err, phrase)
		}
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("still waiting for %s", what)
		}
	}
}
