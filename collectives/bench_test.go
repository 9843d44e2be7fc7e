package collectives_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/waypost/waypost/collectives"
)

// Ranks that are goroutines take turns to come late to a barrier. The figure is what a barrier
// costs beyond that delay.
func BenchmarkLateRank(b *testing.B) {
	const delay = 300 * time.Microsecond
	for _, placement := range []string{"aa", "ab", strings.Repeat("a", 8), strings.Repeat("a", 32), "aaaabbbb"} {
		b.Run(fmt.Sprintf("ranks=%d/hosts=%d", len(placement), min(strings.Count(placement, "b"), 1)+1), func(b *testing.B) {
			comms := join(b, configure(b, placement, 0))
			b.ResetTimer()
			succeed(b, comms, func(rank int, c *collectives.Comm) error {
				for i := range b.N {
					for start := time.Now(); i%len(comms) == rank && time.Since(start) < delay; {
					}
					if err := c.World().Barrier(); err != nil {
						return err
					}
				}
				return nil
			})
			b.ReportMetric(float64(b.Elapsed())/float64(b.N)-float64(delay), "ns/op")
		})
	}
}

// Each pair of ranks on different hosts makes two connections, so the time for a pair should stay level.
func BenchmarkJoin(b *testing.B) {
	for _, ranks := range []int{16, 32, 64} {
		b.Run(fmt.Sprintf("ranks=%d/hosts=4", ranks), func(b *testing.B) {
			for b.Loop() {
				comms := join(b, configure(b, strings.Repeat("abcd", ranks/4), 0))
				b.StopTimer()
				each(ranks, func(rank int) error { return comms[rank].Close() })
				b.StartTimer()
			}
			b.ReportMetric(b.Elapsed().Seconds()*1e6/float64(b.N*ranks*ranks*3/8), "µs/pair")
		})
	}
}
