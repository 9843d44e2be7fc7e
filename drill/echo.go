package drill

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/waypost/waypost/checkpoint/convert"
	"github.com/waypost/waypost/internal/tap"
)

// An echo checks that a script holds, after a restore, what it had saved: the script saves its live
// objects again at once, and the two checkpoints must be equal.
type echo struct {
	mu      sync.Mutex
	saved   *convert.Source // being open keeps it from retention
	began   time.Time
	paused  time.Duration
	checked bool
	err     error
}

// follow hears each question of a script's workers, and reports whether the asker is to save now.
func (e *echo) follow(ctx context.Context, out string, q tap.Question) bool {
	asked := q.Op == tap.Resume && q.Step > 0
	if q.Rank != 0 || !asked && q.Op != tap.Echoed {
		return asked
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	var err error
	ref := fmt.Sprint(out, "@", q.Step)
	if saved := e.saved; saved != nil {
		defer saved.Close()
		if !asked {
			var difference string
			if difference, err = compareWith(ctx, saved, ref); difference != "" {
				err = fmt.Errorf("after restoring step %d, the script's state differs from the saved one in %s", q.Step, difference)
			}
			e.checked, e.paused = true, e.paused+time.Since(e.began)
		}
	}
	if e.saved = nil; asked {
		e.began = time.Now()
		e.saved, err = convert.Open(ctx, ref)
	}
	if e.err == nil {
		e.err = err
	}
	return asked
}

// pause returns how long the checks since the last call held the script up.
func (e *echo) pause() (paused time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	paused, e.paused = e.paused, 0
	return paused
}

// verdict reports whether any restore was checked, and the first that was wrong.
func (e *echo) verdict() (checked bool, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.checked, e.err
}

func (e *echo) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.saved != nil {
		e.saved.Close()
		e.saved = nil
	}
}
