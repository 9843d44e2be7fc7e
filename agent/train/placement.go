package train

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/waypost/waypost/agent/internal/serve"
	"github.com/waypost/waypost/agent/train/internal/protocol"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/trainer"
	"github.com/waypost/waypost/trainer/job"
)

// A placement lists the ranks of each worker of each host.
type placement [][][]int

// plan returns the plan for so many hosts. The data axis grows until every host has a device.
func (p *Program) plan(j job.Job, hosts int) *trainer.Plan {
	for j.Mesh.Devices() < hosts {
		j.Mesh.Data++
	}
	plan := trainer.NewPlan(&j, p.model)
	plan.Overlap = hosts > 1
	return plan
}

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

// checkDeviceMemory refuses a job that does not fit its devices, and names a setting that would.
func (p *Program) checkDeviceMemory(hosts int) error {
	account := p.plan(*p.job, hosts).Memory(0)
	if account.Err() == nil {
		return nil
	}
	mend := fmt.Sprintf("mesh.device_memory=%dMiB", account.Used()>>20+1)
	// The mesh changes no result, so it is tried first.
search:
	for j := *p.job; j.Train.MicroBatch > 0; j.Train.MicroBatch /= 2 {
		for j.Mesh.FSDP = p.job.Mesh.FSDP; j.Mesh.FSDP <= 64*p.job.Mesh.FSDP; j.Mesh.FSDP *= 2 {
			if p.plan(j, hosts).Memory(0).Err() == nil {
				mend = fmt.Sprintf("mesh.fsdp=%d and train.micro_batch=%d, or with %s", j.Mesh.FSDP, j.Train.MicroBatch, mend)
				break search
			}
		}
	}
	return fmt.Errorf("%w; the job would fit with %s", account.Err(), mend)
}

// warmBuffers returns how many state buffers a job is certain to use.
func warmBuffers(j *job.Job) int {
	if c := j.Checkpoint; c.Interval > 0 || c.Every > 0 && c.Every < j.Train.Steps {
		return protocol.Buffers
	}
	return protocol.Buffers - 1
}

// checkHostMemory refuses ranks that the kernel would kill for want of memory.
func checkHostMemory(plan *trainer.Plan, ranks []int) error {
	have := serve.MemoryLimit()
	var need uint64
	for _, rank := range ranks {
		spare := (warmBuffers(plan.Job) - 1) * 4 * plan.StateSize(rank)
		if need += uint64(plan.Memory(rank).Used()) + uint64(spare); have > 0 && need > have {
			return fmt.Errorf("the %d devices on this host need more than its %s of memory; "+
				"move devices from mesh.data to mesh.fsdp, use fewer, or add hosts", len(ranks), humanize.IBytes(have))
		}
	}
	return nil
}
