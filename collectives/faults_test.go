package collectives_test

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/waypost/waypost/collectives"
)

// placements runs a test with three ranks in shared memory, over TCP, and mixed in both ways.
func placements(t *testing.T, test func(t *testing.T, configs []collectives.Config)) {
	for _, placement := range []string{"aaa", "abc", "aab", "abb"} {
		t.Run(placement, func(t *testing.T) {
			configs := configure(t, placement, 1<<20)
			for rank := range configs {
				configs[rank].Unencrypted = placement == "abb"
			}
			test(t, configs)
		})
	}
}

func TestOneRankDiffers(t *testing.T) {
	for act, phrase := range map[string]string{
		"gather": "rank 1 called all-gather(30000 float32)",
		"max":    "rank 1 called all-reduce(max, 30000 float32)",
		"short":  "rank 1 called all-reduce(sum, 29999 float32)",
		"int32":  "rank 1 called all-reduce(sum, 30000 int32)",
		"heap":   "rank 1 called all-reduce(sum, 30000 float32), but the buffer is not from this rank's Alloc",
	} {
		t.Run(act, func(t *testing.T) {
			placements(t, func(t *testing.T, configs []collectives.Config) {
				processes := spawnAll(t, configs, "sum", act, "sum")
				release(processes...)
				for _, p := range processes {
					wantFailure(t, p.next(), collectives.Mismatch, nil, phrase, "all-reduce(sum, 30000 float32)")
				}
			})
		})
	}
}

func TestOneRankCloses(t *testing.T) {
	placements(t, func(t *testing.T, configs []collectives.Config) {
		processes := spawnAll(t, configs, "sum", "close", "sum")
		release(processes...)
		wantFailure(t, processes[0].next(), collectives.Exited, []int{1}, "rank 1 exited", "all-reduce(sum, 30000 float32)")
		wantFailure(t, processes[2].next(), collectives.Exited, []int{1})
	})
}

// interrupt signals rank 1 in the midst of a run of checked sums.
func interrupt(t *testing.T, configs []collectives.Config, signal syscall.Signal) []*process {
	processes := spawnAll(t, configs, "loop", "loop", "loop")
	release(processes...)
	eventually(t, "some sums", func() bool { return configs[1].Segment.Status()[0].Calls > 5 || configs[1].Segment.Err() != nil })
	must(0, processes[1].Process.Signal(signal))
	return processes
}

func TestOneRankIsKilled(t *testing.T) {
	placements(t, func(t *testing.T, configs []collectives.Config) {
		processes := interrupt(t, configs, syscall.SIGKILL)
		wantFailure(t, processes[0].next(), collectives.Exited, []int{1})
		wantFailure(t, processes[2].next(), collectives.Exited, []int{1})
		wantFailure(t, configs[0].Segment.Err(), collectives.Exited, []int{1})
	})
}

// brief is a limit that is meant to expire, yet is long enough for a loaded machine.
const brief = 2 * time.Second

func TestOneRankIsStopped(t *testing.T) {
	t.Parallel()
	placements(t, func(t *testing.T, configs []collectives.Config) {
		t.Parallel()
		for rank := range configs {
			configs[rank].Silence = brief
		}
		processes := interrupt(t, configs, syscall.SIGSTOP)
		wantFailure(t, processes[0].next(), collectives.Silent, []int{1}, "no heartbeat from rank 1", "all-reduce(sum, 30000 float32)")
		wantFailure(t, processes[2].next(), collectives.Silent, []int{1})
	})
}

func TestTheWholeJobIsPaused(t *testing.T) {
	t.Parallel()
	configs := configure(t, "aab", 1<<20)
	for rank := range configs {
		configs[rank].Silence = brief
	}
	processes := spawnAll(t, configs, "loop", "loop", "loop")
	release(processes...)
	for _, p := range processes {
		must(0, p.Process.Signal(syscall.SIGSTOP))
	}
	time.Sleep(5 * brief / 4) // the fault itself: a pause longer than Silence
	segment := configs[0].Segment
	calls := segment.Status()[0].Calls
	for _, p := range processes {
		must(0, p.Process.Signal(syscall.SIGCONT))
	}
	eventually(t, "more sums", func() bool { return segment.Status()[0].Calls > calls+20 || segment.Err() != nil })
	must(0, segment.Err())
}

// The rank's process is alive, so it outlasts Silence and is named only at the deadline.
func TestOneRankHangs(t *testing.T) {
	t.Parallel()
	var all [][]*process
	for _, placement := range []string{"aaa", "abc", "aab", "abb"} {
		configs := configure(t, placement, 1<<20)
		for rank := range configs {
			configs[rank].Silence, configs[rank].Timeout = brief, 3*brief/2
		}
		processes := spawnAll(t, configs, "sum", "hang", "sum")
		release(processes...)
		all = append(all, processes)
	}
	for _, processes := range all {
		wantFailure(t, processes[0].next(), collectives.Timeout, []int{1}, "in all-reduce(sum, 30000 float32) for rank 1", "in no collective")
		wantFailure(t, processes[2].next(), collectives.Timeout, []int{1})
	}
}

// Rank 0 waits for rank 1, which waits in another group for rank 2.
func TestTheFirstCauseIsBlamed(t *testing.T) {
	t.Parallel()
	var all [][]*collectives.Comm
	for _, placement := range []string{"aaa", "abc"} {
		configs := configure(t, placement, 0)
		for rank := range configs {
			configs[rank].Silence = 2 * brief
		}
		configs[0].Timeout = brief
		all = append(all, join(t, configs))
	}
	for _, err := range each(4, func(i int) error {
		rank := i % 2
		return must(all[i/2][rank].Group([]int{rank, rank + 1})).Barrier()
	}) {
		wantFailure(t, err, collectives.Timeout, []int{2})
	}
}

// relay forwards connections to an address. Once cut it swallows everything, and closes nothing.
func relay(t *testing.T, to string, cut *atomic.Bool, tap io.Writer) string {
	listener := must(net.Listen("tcp4", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	forward := func(dst, src net.Conn) {
		defer src.Close()
		buf := make([]byte, 64<<10)
		for {
			n, err := src.Read(buf)
			if err != nil {
				return
			}
			if !cut.Load() {
				_, _ = io.MultiWriter(tap, dst).Write(buf[:n])
			}
		}
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far := must(net.Dial("tcp4", to))
			go forward(near, far)
			go forward(far, near)
		}
	}()
	return listener.Addr().String()
}

func TestBlackHole(t *testing.T) {
	t.Parallel()
	configs := configure(t, "aab", 1<<20)
	var cut atomic.Bool
	for rank := range configs {
		configs[rank].Silence, configs[rank].Timeout = brief, time.Hour
		configs[0].Peers[rank].Addr = relay(t, configs[0].Peers[rank].Addr, &cut, io.Discard)
	}
	processes := spawnAll(t, configs, "loop", "loop", "loop")
	release(processes...)
	cut.Store(true)
	wantFailure(t, processes[0].next(), collectives.Silent, []int{2}, "all-reduce(sum, 30000 float32)")
	wantFailure(t, processes[1].next(), collectives.Silent, []int{2})
	// Rank 2 names rank 0, rank 1 or both: whichever it awaits and has not heard for longest.
	err := processes[2].next()
	wantFailure(t, err, collectives.Silent, nil)
	if failure, _ := errors.AsType[*collectives.Error](err); len(failure.Ranks) == 0 || slices.Contains(failure.Ranks, 2) {
		t.Errorf("rank 2 blames ranks %v", failure.Ranks)
	}
}

func TestSupervisorSeesAndAborts(t *testing.T) {
	placements(t, func(t *testing.T, configs []collectives.Config) {
		processes := spawnAll(t, configs, "sum", "hang", "sum")
		release(processes...)
		segment := configs[0].Segment
		eventually(t, "rank 0 to sleep", func() bool { return segment.Status()[0].Awaiting == 1 })
		if got := segment.Status()[0]; got.Rank != 0 || got.Calls != 1 || got.Collective != "all-reduce(sum, 30000 float32)" {
			t.Errorf("rank 0 shows %+v", got)
		}
		cause := errors.New("the host is going away")
		segment.Abort(cause)
		segment.Abort(errors.New("an echo"))
		if err := segment.Err(); !errors.Is(err, cause) {
			t.Errorf("the segment's error is %v", err)
		}
		wantFailure(t, processes[0].next(), collectives.Aborted, nil, cause.Error())
		wantFailure(t, processes[2].next(), collectives.Aborted, nil, cause.Error())
	})
}
