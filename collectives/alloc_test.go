//go:build !race

package collectives_test

import (
	"cmp"
	"testing"
	"time"

	"github.com/waypost/waypost/collectives"
)

func TestCallsAllocateNothing(t *testing.T) {
	const runs = 100
	for _, placement := range []string{"aaa", "aab", "abb"} {
		configs := configure(t, placement, 1<<20)
		for rank := range configs {
			configs[rank].Unencrypted = placement == "aab"
			configs[rank].Silence, configs[rank].Timeout = time.Hour, time.Hour // a heartbeat allocates
		}
		succeed(t, join(t, configs), func(rank int, comm *collectives.Comm) (err error) {
			g, buf := comm.World(), must(collectives.Alloc[float32](comm, 60_000))
			parts := []part{{buf, []span{{0, 20_000}, {20_000, 40_000}, {40_000, 60_000}}, make([]float32, 20_000)}}
			calls := func() {
				err = cmp.Or(err, g.Barrier(), g.Fold(parts, 3, true), g.StartGather(parts).Wait(),
					collectives.AllReduce(g, buf, collectives.Sum), collectives.AllReduce(g, buf[:8], collectives.Max))
			}
			if rank > 0 {
				for range runs + 1 {
					calls()
				}
			} else if allocations := testing.AllocsPerRun(runs, calls); allocations > 0 {
				t.Errorf("%s: %v allocations a run", placement, allocations)
			}
			return err
		})
	}
}
