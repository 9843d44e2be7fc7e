package trainer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/waypost/waypost/trainer/job"
)

// mostDevices is the largest mesh that a communicator can join, and so the largest to suggest.
const mostDevices = 4096

// Fit returns nil if every device stays within mesh.device_memory. Otherwise its error wraps a
// [*device.OutOfMemoryError] and names settings with which the job would fit.
func (p *Plan) Fit() error {
	account := p.Memory(0)
	if account.Err() == nil || account.Used() <= int64(p.Job.Mesh.DeviceMemory) {
		return account.Err()
	}
	// These three change no result.
	recomputing := p.with(func(j *job.Job) { j.Train.Recompute = true })
	found := []*Plan{p.sharded(), recomputing}
	if found[0] == nil && !recomputing.fits() {
		found = []*Plan{recomputing.sharded()}
	}
	if !slices.ContainsFunc(found, (*Plan).fits) {
		found = []*Plan{recomputing.divided()}
	}
	var mends []string
	for _, other := range found {
		if other.fits() {
			mends = append(mends, p.changes(other))
		}
	}
	mends = append(mends, fmt.Sprintf("mesh.device_memory=%dMiB", account.Used()>>20+1))
	return fmt.Errorf("%w; the largest activations are %s; the job would fit with %s",
		account.Err(), p.Liveness(0).largestActivations(), strings.Join(mends, ", or with "))
}

func (p *Plan) fits() bool { return p != nil && p.Memory(0).Err() == nil }

// sharded returns a plan with a longer fsdp axis that fits, or nil. It takes the data axis's
// devices before it adds any.
func (p *Plan) sharded() *Plan {
	teams := p.teams()
	for size := p.Job.Mesh.FSDP; size <= teams || size*p.Job.Mesh.Tensor <= mostDevices; {
		if other := p.with(func(j *job.Job) { j.Mesh.Data, j.Mesh.FSDP = ceilDiv(teams, size), size }); other.fits() {
			return other
		}
		if size < teams {
			size = min(2*size, teams)
		} else {
			size *= 2
		}
	}
	return nil
}

// divided returns the plan with the fewest devices that fits, among those with smaller
// micro-batches or a longer tensor axis, or nil.
func (p *Plan) divided() (best *Plan) {
	for size := p.Job.Mesh.Tensor; size <= mostDevices; size *= 2 {
		j := *p.Job
		j.Mesh.Tensor = size
		split, err := NewPlan(&j, p.Model)
		if err != nil {
			break
		}
		for split.Overlap = p.Overlap; j.Train.MicroBatch > 0; j.Train.MicroBatch /= 2 {
			if other := split.sharded(); other != nil && (best == nil || other.Mesh.Size() < best.Mesh.Size()) {
				best = other
			}
		}
	}
	return best
}

// changes lists the settings in which another plan differs.
func (p *Plan) changes(other *Plan) string {
	ours, theirs := p.Job.Values("mesh", "train"), other.Job.Values("mesh", "train")
	var changes []string
	for key, value := range theirs {
		if ours[key] != value {
			changes = append(changes, key+"="+value)
		}
	}
	slices.Sort(changes)
	return strings.Join(changes, " and ")
}
