//go:build race

package collectives

import "sync/atomic"

var raceClock atomic.Uint64

// raceSync shows the race detector that collectives order their ranks' goroutines. It cannot see
// the atomics in shared memory that really do.
func raceSync() { raceClock.Add(1) }
