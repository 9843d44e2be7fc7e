package park

import (
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A missed wake-up would sleep until the test times out.
func TestSleepersWake(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	var word atomic.Uint32
	fds := []unix.PollFd{{Fd: int32(r.Fd()), Events: unix.POLLIN}}
	While(&word, 0, time.Millisecond)
	While(&word, 1, time.Hour)
	if Poll(fds, time.Millisecond); fds[0].Revents != 0 {
		t.Errorf("an empty pipe has events %#x", fds[0].Revents)
	}

	var sleepers sync.WaitGroup
	sleepers.Go(func() {
		for fds[0].Revents == 0 {
			Poll(fds, time.Hour)
		}
	})
	for range 50 {
		sleepers.Go(func() {
			for word.Load() == 0 {
				While(&word, 0, time.Hour)
			}
		})
	}
	word.Store(1)
	WakeAll(&word)
	w.Close()
	sleepers.Wait()
}
