package wire

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waypost/waypost/internal/auth"
)

// pair connects two ranks. The channel gets rank 0's reason for losing rank 1.
func pair(t *testing.T, encrypted bool) (meshes [2]*Mesh, lost chan error) {
	secret, addr := auth.New(), "unused"
	lost = make(chan error, 1)
	for rank := range meshes {
		listener, err := net.Listen("tcp4", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		meshes[rank] = Open(Config{
			Rank: rank, Addrs: map[int]string{1 - rank: addr}, Listener: listener, Secret: secret, Patience: time.Minute, Terms: Terms{Encrypted: encrypted},
			Heard: func(int, []byte) {}, Refused: func(_ int, err error) { t.Error(err) },
			Lost: func(peer int, err error) {
				if peer == 1 {
					lost <- err
				}
			},
		})
		t.Cleanup(meshes[rank].Close)
		addr = listener.Addr().String()
	}
	for start := time.Now(); meshes[0].Stream(1) == nil || meshes[1].Stream(0) == nil; time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatal("the ranks did not connect")
		}
	}
	return meshes, lost
}

// One goroutine serves both ends, with more data than the sockets hold, cut differently at each
// end. Whenever neither end moves, poll must have something to report.
func TestStreamsNeverBlockOrMissAWakeUp(t *testing.T) {
	for _, encrypted := range []bool{false, true} {
		meshes, _ := pair(t, encrypted)
		from, to := meshes[1].Stream(0), meshes[0].Stream(1)
		sent, got := make([]byte, 12<<20), make([]byte, 12<<20)
		rand.Read(sent)
		for at, n := 0, 1; at < len(sent); at, n = at+n, n*3%100_003 {
			from.Send(sent[at:min(at+n, len(sent))])
		}
		for moved := true; moved && from.Sending(); {
			moved, _ = from.Pump()
		}
		for at, n := 0, 1; at < len(got); at, n = at+n, n*7%50_021 {
			for to.Receive(got[at:min(at+n, len(got))]); to.Expected() > 0; {
				wrote, writeErr := from.Pump()
				read, readErr := to.Pump()
				if err := errors.Join(writeErr, readErr); err != nil {
					t.Fatal(err)
				}
				if !wrote && !read {
					if ready, _ := unix.Poll([]unix.PollFd{from.Interest(), to.Interest()}, 60_000); ready == 0 {
						t.Fatalf("encrypted %t: stuck at byte %d", encrypted, at)
					}
				}
			}
		}
		if !bytes.Equal(got, sent) {
			t.Errorf("encrypted %t: other bytes arrived than were sent", encrypted)
		}
	}
}

func TestNotesAreLimited(t *testing.T) {
	meshes, lost := pair(t, true)
	meshes[1].Tell(strings.Repeat("x", maxLine), 0)
	select {
	case err := <-lost:
		if !errors.Is(err, bufio.ErrTooLong) {
			t.Errorf("the connection ended with %v", err)
		}
	case <-time.After(time.Minute):
		t.Error("the connection was kept")
	}
}
