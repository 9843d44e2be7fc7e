package shm

import (
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"
)

const childEnv = "SHM_TEST_CHILD"

type board struct {
	bell Bell
	turn atomic.Int32
}

const turns = 200

// play takes every other turn. A lost wake-up would sleep until the test times out.
func play(segment *Segment, first int32) {
	b := &Slice[board](segment.Bytes())[0]
	for turn := first; turn <= turns; turn += 2 {
		mine := func() bool { return b.turn.Load() == turn }
		for !mine() {
			b.bell.Sleep(time.Hour, mine)
		}
		b.turn.Add(1)
		b.bell.Ring()
	}
}

func TestMain(m *testing.M) {
	if os.Getenv(childEnv) == "" {
		os.Exit(m.Run())
	}
	segment, err := Map(os.NewFile(3, "segment"))
	if err != nil || segment.Hold(7) != nil {
		os.Exit(1)
	}
	play(segment, 1)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTwoProcesses(t *testing.T) {
	segment, err := New("test", 100)
	check(t, err)
	defer segment.Close()
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env, child.ExtraFiles = append(os.Environ(), childEnv+"=1"), []*os.File{segment.File()}
	_, err = child.StdinPipe()
	check(t, err)
	check(t, child.Start())
	play(segment, 0)

	wantHeld := func(key int, want bool) {
		t.Helper()
		if held, err := segment.HeldElsewhere(key); held != want || err != nil {
			t.Errorf("key %d: held %t, error %v", key, held, err)
		}
	}
	wantHeld(7, true)
	wantHeld(8, false)
	check(t, child.Process.Kill())
	_ = child.Wait()
	wantHeld(7, false)
}

func TestPrefaultKeepsValues(t *testing.T) {
	for _, size := range []int{0, 1, 100_001} {
		segment, err := New("test", size)
		check(t, err)
		data := segment.Bytes()
		for i := range size / 2 {
			data[i] = 1
		}
		segment.Prefault(size/3, size-size/3)
		for i := range size {
			if data[i] != 0 != (i < size/2) {
				t.Fatalf("byte %d of %d is %d", i, size, data[i])
			}
		}
		check(t, segment.Close())
		check(t, segment.Close())
	}
}
