package train

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/waypost/waypost/agent/train/internal/protocol"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/internal/hostmem"
	"github.com/waypost/waypost/trainer"
	"github.com/waypost/waypost/trainer/job"
)

// A placement lists the ranks of each worker of each host.
type placement [][][]int

// place deals the ranks out in order, evenly over the hosts and then over each one's workers.
func place(mesh job.Mesh, members []coordinator.Member) placement {
	ranks := make([]int, mesh.Devices())
	for i := range ranks {
		ranks[i] = i
	}
	var hosts placement
	for i, share := range deal(ranks, len(members)) {
		hosts = append(hosts, deal(share, min(len(share), cmp.Or(mesh.Workers, members[i].Ranks))))
	}
	return hosts
}

func deal(ranks []int, parts int) [][]int {
	shares := make([][]int, parts)
	for i := range shares {
		shares[i] = ranks[(i*len(ranks)+parts-1)/parts : ((i+1)*len(ranks)+parts-1)/parts]
	}
	return shares
}

func (p placement) ranks(host int) []int { return slices.Concat(p[host]...) }

// firstWorker returns the number of workers on the hosts before host.
func (p placement) firstWorker(host int) int { return len(slices.Concat(p[:host]...)) }

// warmBuffers returns how many state buffers a job is certain to use.
func warmBuffers(j *job.Job) int {
	if c := j.Checkpoint; c.Interval > 0 || c.Every > 0 && c.Every < j.Train.Steps {
		return protocol.Buffers
	}
	return protocol.Buffers - 1
}

// checkHostMemory refuses ranks that the kernel would kill for want of memory.
func checkHostMemory(plan *trainer.Plan, ranks []int) error {
	have := hostmem.Limit()
	_, buffer := protocol.Regions(plan, ranks)
	need := uint64(warmBuffers(plan.Job) * buffer)
	for _, rank := range ranks {
		if need += uint64(plan.Memory(rank).Used()) - uint64(4*plan.StateSize(rank)); have > 0 && need > have {
			return fmt.Errorf("the %d devices on this host need more than its %s of memory; "+
				"move devices from mesh.data to mesh.fsdp, use fewer, or add hosts", len(ranks), humanize.IBytes(have))
		}
	}
	return nil
}
