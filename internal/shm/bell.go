package shm

import (
	"sync/atomic"
	"time"

	"github.com/waypost/waypost/internal/park"
)

// A Bell lets goroutines of any process sleep until a condition may have come true. It lives in a
// segment, and its zero value is ready for use.
type Bell struct {
	rings    atomic.Uint32
	sleepers atomic.Int32
}

// Sleep returns once the bell rings or the limit passes, and at once if ready is true. It may also
// return for no reason. A Ring that follows the atomic store which makes ready true is never missed.
func (b *Bell) Sleep(limit time.Duration, ready func() bool) {
	b.sleepers.Add(1)
	defer b.sleepers.Add(-1)
	if rings := b.rings.Load(); !ready() {
		park.While(&b.rings, rings, limit)
	}
}

// Ring wakes all sleepers. With none, it costs one load.
func (b *Bell) Ring() {
	if b.sleepers.Load() > 0 {
		b.rings.Add(1)
		park.WakeAll(&b.rings)
	}
}
