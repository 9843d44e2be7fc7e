package protocol

import "github.com/waypost/waypost/trainer"

// A Region is where a state lies in each of a host's buffers, in bytes.
type Region struct{ Start, End int }

// Regions lays out the states of a host's ranks, one for all replicas, by [trainer.Plan.Holding].
// It also returns the size of a buffer.
func Regions(plan *trainer.Plan, host []int) (regions map[int]Region, size int) {
	regions = map[int]Region{}
	for _, rank := range host {
		if _, placed := regions[plan.Holding(rank)]; !placed {
			region := Region{size, size + 4*plan.StateSize(rank)}
			regions[plan.Holding(rank)], size = region, region.End
		}
	}
	return regions, size
}

// Of returns the region of a buffer.
func (r Region) Of(buffer []byte) []byte { return buffer[r.Start:r.End] }
