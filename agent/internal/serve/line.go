package serve

import (
	"context"
	"time"

	"github.com/waypost/waypost/checkpoint"
)

// minOverdue is the least time after which a commit is taken to be stuck.
const minOverdue = 2 * time.Second

// A Line keeps the saves to one output in order. Its zero value is empty.
type Line struct {
	ended chan struct{} // closed once the outcomes of all saves so far have been taken
}

// Follow posts released once a save's memory may be written again, and then ended with its outcome,
// after that of the saves before it.
//
// The memory is held until those have ended too, or saves that are written faster than they commit
// would pile up ahead of a preemption's. It is not held for saves that are overdue, since training
// goes on while commits wait for a quorum.
func (l *Loop) Follow(line *Line, f *Flight, times *Times, released func(), ended func(checkpoint.Saved, error) error) {
	earlier, done := line.ended, make(chan struct{})
	line.ended = done
	if earlier == nil {
		earlier = make(chan struct{})
		close(earlier)
	}
	overdue := time.After(max(minOverdue, 2*times.Save))
	go func() {
		defer close(done)
		<-f.Pending.Released()
		select {
		case <-earlier:
		case <-overdue:
		}
		l.Post(func() error {
			released()
			return nil
		})
		saved, err := f.Pending.Wait(context.Background())
		<-earlier
		l.Post(func() error { return ended(saved, err) })
	}()
}
