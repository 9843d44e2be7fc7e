package gcstest

import (
	"math/rand/v2"
	"net/http"
	"sync"
)

// A Kind is a kind of request.
type Kind string

// The requests that a store makes.
const (
	Upload  Kind = "upload"
	Compose Kind = "compose"
	Copy    Kind = "copy"
	Delete  Kind = "delete"
	Read    Kind = "read"
	Stat    Kind = "stat"
	List    Kind = "list"
)

// A Request has arrived and is not yet served.
type Request struct {
	N      int // counts from 1, since the last Inject
	Kind   Kind
	Object string // its full name in the bucket; the destination of a Copy; the prefix of a List
}

// A Fault is what happens to a request. A value from 400 up is the HTTP status to refuse it with.
type Fault int

// The faults.
const (
	Pass      Fault = iota
	Cut             // close the connection without serving the request
	LoseReply       // serve it, then close the connection
	CutReply        // serve it, and close the connection halfway through the reply
	Stall           // neither serve nor answer

	Forbidden   Fault = http.StatusForbidden
	RateLimited Fault = http.StatusTooManyRequests
	Unavailable Fault = http.StatusServiceUnavailable
)

// Inject makes decide choose the fate of each request from now on; nil passes all. It is called
// from many goroutines, and may block to delay a request.
func (s *Server) Inject(decide func(Request) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inject, s.count = decide, 0
}

// Count returns the number of requests since the last Inject.
func (s *Server) Count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.count
}

func (s *Server) decide(request Request) Fault {
	s.mu.Lock()
	s.count++
	request.N = s.count
	decide := s.inject
	s.mu.Unlock()
	if decide == nil {
		return Pass
	}
	return decide(request)
}

// FailAt gives the nth request a fault.
func FailAt(n int, fault Fault) func(Request) Fault {
	return func(request Request) Fault {
		if request.N == n {
			return fault
		}
		return Pass
	}
}

// Flaky gives a share of the requests one of the faults that a retry mends at once.
func Flaky(seed uint64, share float64) func(Request) Fault {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	faults := []Fault{Cut, LoseReply, CutReply, RateLimited, Unavailable}
	return func(Request) Fault {
		mu.Lock()
		defer mu.Unlock()
		if random.Float64() < share {
			return faults[random.IntN(len(faults))]
		}
		return Pass
	}
}
