package collectives_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/internal/auth"
)

// elsewhere returns the config with a listener, and optionally a segment, of its own.
func elsewhere(t *testing.T, config collectives.Config, ownSegment bool) collectives.Config {
	fresh := configure(t, "a", 1<<20)[0]
	if config.Listener = fresh.Listener; ownSegment {
		config.Segment = fresh.Segment
	}
	return config
}

func finish(t *testing.T, processes []*process) {
	t.Helper()
	release(processes...)
	for _, p := range processes {
		p.succeeds(t)
	}
}

func TestTwoProcessesClaimOneRank(t *testing.T) {
	configs := configure(t, "aab", 1<<20)
	processes := spawnAll(t, configs, "few", "few", "few")
	for rank, ownSegment := range map[int]bool{1: false, 2: true} {
		err := spawn(t, "few", elsewhere(t, configs[rank], ownSegment)).next()
		wantFailure(t, err, collectives.Refused, []int{rank}, "has already joined as rank")
	}
	finish(t, processes)
}

// Each intruder comes while its rank is still free, and the rightful ranks carry on.
func TestIntrudersAreRefused(t *testing.T) {
	configs := configure(t, "aab", 1<<20)
	first := spawn(t, "few", configs[0])
	eventually(t, "rank 0", func() bool { return len(configs[0].Segment.Status()) > 0 })
	for _, c := range []struct {
		rank   int
		change func(*collectives.Config)
		phrase string
	}{
		{1, func(c *collectives.Config) { c.Session = "before" }, `a session other than "before"`},
		{2, func(c *collectives.Config) { c.Session = "before" }, `rank 2 is of session "before" and rank 0 of session "now"`},
		{2, func(c *collectives.Config) { c.Secret = auth.New().Bytes() }, "the same secret"},
		{2, func(c *collectives.Config) { c.Secret, c.Unencrypted = auth.New().Bytes(), true }, "the same secret"},
		{2, func(c *collectives.Config) { c.Silence = time.Hour }, "rank 2 allows 1h0m0s of silence"},
		{2, func(c *collectives.Config) { c.Unencrypted = true }, "encryption turned off"},
		{2, func(c *collectives.Config) {
			c.Peers = []collectives.Peer{c.Peers[0], {Host: "c", Addr: c.Peers[1].Addr}, c.Peers[2]}
		}, "different lists of peers"},
	} {
		intruder := elsewhere(t, configs[c.rank], c.rank == 2)
		c.change(&intruder)
		wantFailure(t, spawn(t, "few", intruder).next(), collectives.Refused, []int{c.rank}, c.phrase)
	}
	processes := append(spawnAll(t, configs[1:], "few", "few"), first)
	first.succeeds(t)
	finish(t, processes)
}

func TestStrayConnectionsDisturbNothing(t *testing.T) {
	configs := configure(t, "ab", 1<<20)
	first := spawn(t, "few", configs[0])
	stray := func(count int) {
		for i := range count {
			conn := must(net.Dial("tcp4", configs[0].Peers[0].Addr))
			t.Cleanup(func() { conn.Close() })
			if i%10 == 0 {
				must(conn.Write([]byte("GET /healthz HTTP/1.1\r\n\r\n")))
			}
		}
	}
	stray(20)
	processes := append(spawnAll(t, configs[1:], "few"), first)
	first.succeeds(t)
	stray(300)
	finish(t, processes)
}

func TestJoinTimeoutListsTheMissing(t *testing.T) {
	configs := configure(t, "abab", 0)
	configs[1].JoinTimeout = 50 * time.Millisecond
	_, err := collectives.Join(t.Context(), configs[1])
	wantFailure(t, err, collectives.Timeout, []int{0, 2, 3}, "ranks 0, 2, 3 had not joined")
}

func TestJoinStops(t *testing.T) {
	cause := errors.New("preempted")
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(cause)
	if _, err := collectives.Join(ctx, configure(t, "ab", 0)[0]); !errors.Is(err, cause) {
		t.Errorf("with a cancelled context: %v", err)
	}
	config := configure(t, "aa", 0)[0]
	config.Segment.Abort(cause)
	if _, err := collectives.Join(t.Context(), config); !errors.Is(err, cause) {
		t.Errorf("with an aborted segment: %v", err)
	}
}

func TestBadConfigs(t *testing.T) {
	for phrase, change := range map[string]func(*collectives.Config){
		"lists 0 ranks":        func(c *collectives.Config) { c.Peers = nil },
		"only ranks 0 to 1":    func(c *collectives.Config) { c.Rank = 2 },
		"NewSegment":           func(c *collectives.Config) { c.Segment = nil },
		"closed":               func(c *collectives.Config) { c.Segment.Close() },
		"is for 1 ranks":       func(c *collectives.Config) { c.Peers[1].Host = "a" },
		"Config.Listener":      func(c *collectives.Config) { c.Listener = nil },
		"address of rank 1":    func(c *collectives.Config) { c.Peers[1].Addr = "" },
		"at least 16 bytes":    func(c *collectives.Config) { c.Secret = nil },
		"read-only credential": func(c *collectives.Config) { c.Secret = auth.New().ReadOnly().Bytes() },
		"at least 1ms":         func(c *collectives.Config) { c.Timeout = 30 },
	} {
		config := configure(t, "ab", 0)[0]
		change(&config)
		_, err := collectives.Join(t.Context(), config)
		wantText(t, err, phrase)
	}
	path := filepath.Join(t.TempDir(), "other")
	must(0, os.WriteFile(path, make([]byte, 1<<20), 0o600))
	_, err := collectives.OpenSegment(must(os.OpenFile(path, os.O_RDWR, 0)))
	wantText(t, err, "is not a collectives segment")
}

type recording struct {
	sync.Mutex
	bytes []byte
}

func (r *recording) Write(b []byte) (int, error) {
	r.Lock()
	defer r.Unlock()
	r.bytes = append(r.bytes, b...)
	return len(b), nil
}

func TestEncryptedUnlessTurnedOff(t *testing.T) {
	const text = "these weights are private"
	for _, unencrypted := range []bool{false, true} {
		var wire recording
		configs := configure(t, "ab", 1<<10)
		configs[0].Unencrypted, configs[1].Unencrypted = unencrypted, unencrypted
		configs[0].Peers[0].Addr = relay(t, configs[0].Peers[0].Addr, new(atomic.Bool), &wire)
		succeed(t, join(t, configs), func(_ int, c *collectives.Comm) error {
			return collectives.Broadcast(c.World(), load(c, []byte(text)), 0)
		})
		wire.Lock()
		if bytes.Contains(wire.bytes, []byte(text)) != unencrypted || bytes.Contains(wire.bytes, secret) {
			t.Errorf("unencrypted %t: the connections carried %q", unencrypted, wire.bytes)
		}
		wire.Unlock()
	}
}

func TestGenerationsLeaveNothing(t *testing.T) {
	count := func() [3]int {
		mappings, _ := os.ReadFile("/proc/self/maps") // Linux only
		return [3]int{runtime.NumGoroutine(), len(must(os.ReadDir("/dev/fd"))), bytes.Count(mappings, []byte("waypost-collectives"))}
	}
	generation := func(t *testing.T) {
		succeed(t, join(t, configure(t, "aab", 1<<20)), func(_ int, c *collectives.Comm) error {
			return sums(c.World(), must(collectives.Alloc[float32](c, 100)), 2)
		})
	}
	t.Run("first", generation)
	before := count()
	for range 3 {
		t.Run("finished", generation)
		t.Run("closed inside calls", func(t *testing.T) {
			configs := configure(t, "abb", 0)
			comms := join(t, configs)
			pending := comms[0].World().StartGather(nil)
			failed := make(chan error)
			go func() { failed <- comms[1].World().Gather(nil) }()
			eventually(t, "rank 1 to sleep", func() bool { return configs[1].Segment.Status()[0].Awaiting == 2 })
			must(0, errors.Join(comms[1].Close(), comms[0].Close()))
			wantFailure(t, <-failed, collectives.Aborted, []int{1})
			wantText(t, pending.Wait(), "the communicator is closed")
			_, err := collectives.Alloc[uint8](comms[0], 0)
			for _, err := range []error{err, comms[0].World().Barrier(), comms[0].World().StartGather(nil).Wait()} {
				if !errors.Is(err, collectives.ErrClosed) {
					t.Errorf("after Close: %v", err)
				}
			}
		})
	}
	eventually(t, "goroutines, descriptors and mappings to be freed", func() bool {
		after := count()
		return after[0] <= before[0] && after[1] <= before[1] && after[2] == 0
	})
}
