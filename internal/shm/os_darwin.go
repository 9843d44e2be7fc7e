package shm

import (
	"errors"
	"os"
	"runtime"
	"sync/atomic"
	"time"
)

func create(_ string, size int) (*os.File, error) {
	file, err := os.CreateTemp("", "waypost-shm-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Remove(file.Name()), file.Truncate(int64(size))); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func populate([]byte) bool { return false }

// sleepWhile polls, because macOS offers no futex without cgo. Each nap is an eighth of the time
// waited so far, which bounds both the lateness and the work.
func sleepWhile(word *atomic.Uint32, value uint32, limit time.Duration) {
	start := time.Now()
	for waited := time.Duration(0); waited < limit && word.Load() == value; waited = time.Since(start) {
		time.Sleep(20*time.Microsecond + waited/8)
	}
}

func wakeAll(*atomic.Uint32) {}

// Yield offers the core to other work that is ready to run.
func Yield() { runtime.Gosched() }
