package outdir

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/waypost/waypost/storage"
)

const inheritPoll = 200 * time.Millisecond

// Inherit stands in for the lock while a host that has dropped out of the same job still has it,
// and takes it as soon as that host lets go. Meanwhile the old holder keeps other jobs out, and the
// epoch keeps the old holder from committing.
func (d Dir) Inherit(holder string) storage.Lock {
	ctx, stop := context.WithCancel(context.Background())
	l := &inherited{stop: stop, done: make(chan struct{})}
	go func() {
		defer close(l.done)
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(inheritPoll):
			}
			if lock, err := d.Lock(ctx, holder); err == nil {
				l.taken.Store(&lock)
				return
			}
		}
	}()
	return l
}

type inherited struct {
	stop  context.CancelFunc
	done  chan struct{}
	taken atomic.Pointer[storage.Lock]
}

func (l *inherited) Err() error {
	if lock := l.taken.Load(); lock != nil {
		return (*lock).Err()
	}
	return nil
}

func (l *inherited) Release() error {
	l.stop()
	<-l.done
	if lock := l.taken.Load(); lock != nil {
		return (*lock).Release()
	}
	return nil
}
