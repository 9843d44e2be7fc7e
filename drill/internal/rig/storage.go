package rig

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/waypost/waypost/internal/tap"
	"github.com/waypost/waypost/storage"
)

// slowWrite is how long a flaky disk delays a write.
const slowWrite = 20 * time.Millisecond

// hiccups are what a flaky bucket does to requests, in turn.
var hiccups = []tap.Answer{
	{Status: http.StatusServiceUnavailable},
	{Status: http.StatusTooManyRequests},
	{Errno: syscall.ECONNRESET},
	{Errno: syscall.ECONNRESET, After: true},
}

var savePath = regexp.MustCompile(`/step-(\d+)-e\d+-s\d+/([^/]+)$`)

// Storage is a treatment of a job's storage calls.
type Storage struct {
	// From is the first step whose saves are blocked or failed.
	From int64
	// Block stops their writes until the treatment is replaced, and Errno fails them.
	Block bool
	Errno syscall.Errno
	// Manifest spares the data files, so that the save gets as far as it can without committing.
	Manifest bool
	// Flaky gives every third request to a bucket an error that a retry mends, and slows every
	// third write to a disk.
	Flaky bool

	// Caught counts the writes blocked or failed, and Shaken the calls that Flaky touched. Read them
	// only from Look or Await.
	Caught, Shaken int
	calls          int
}

// Treat replaces the treatment of storage calls, with none for nil.
func (l *Launch) Treat(s *Storage) { l.update(func() { l.storage = s }) }

func (l *Launch) treat(q tap.Question) tap.Answer {
	parts := savePath.FindStringSubmatch(q.Path)
	l.mu.Lock()
	s, caught, hiccup := l.storage, false, -1
	if s != nil {
		if caught = parts != nil && s.catches(parts[1], parts[2]); caught {
			s.Caught++
		} else if s.calls++; s.Flaky && s.calls%3 == 1 {
			hiccup = s.Shaken % len(hiccups)
			s.Shaken++
		}
	}
	l.mu.Unlock()
	if parts != nil { // a lease is renewed even by a job that hangs
		l.update(func() {})
	}
	switch {
	case caught && s.Block:
		l.block(func() bool { return l.storage != s })
	case caught:
		return tap.Answer{Errno: s.Errno}
	case hiccup >= 0 && storage.IsLocal(q.Path):
		time.Sleep(slowWrite)
	case hiccup >= 0:
		answer := hiccups[hiccup]
		answer.After = answer.After && q.Op == tap.Write
		return answer
	}
	return tap.Answer{}
}

func (s *Storage) catches(step, file string) bool {
	number, _ := strconv.ParseInt(step, 10, 64) // digits only
	return (s.Block || s.Errno != 0) && number >= s.From && (!s.Manifest || strings.HasPrefix(file, "manifest.json"))
}
