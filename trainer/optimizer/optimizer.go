// Package optimizer holds the update rules, the learning-rate schedules and gradient clipping,
// with PyTorch's formulas.
package optimizer

import (
	"math"

	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/job"
)

// Slots names the tensors that the optimizer keeps for each parameter, as PyTorch does.
func Slots(o job.Optimizer) []string {
	if o.Name == "sgd" {
		return []string{"momentum_buffer"}
	}
	return []string{"exp_avg", "exp_avg_sq"}
}

// Rate returns the learning rate of a step, counted from 1, in a run of steps steps. It rises
// linearly to o.LR at the last step of the warm-up. A cosine then falls from there, and would
// reach zero one step after the run.
func Rate(o job.Optimizer, step, steps int64) float64 {
	switch {
	case step <= o.Warmup:
		return o.LR * float64(step) / float64(o.Warmup)
	case o.Schedule == "constant":
		return o.LR
	}
	return o.LR * (1 + math.Cos(math.Pi*float64(step-1-o.Warmup)/float64(steps-o.Warmup))) / 2
}

// Clip returns the factor that brings a gradient of the given norm within o.Clip.
func Clip(o job.Optimizer, norm float64) float64 {
	if o.Clip == 0 {
		return 1
	}
	return min(1, o.Clip/(norm+1e-6))
}

// An Update is one step of an optimizer, to be applied to every parameter.
type Update struct {
	Rate      float64
	Count     int64   // of updates to the slots, this one included
	GradScale float64 // multiplies the gradient first
}

// An Updater applies updates on a device's threads.
type Updater struct {
	optimizer job.Optimizer
	team      *device.Team

	// The call in progress.
	update Update
	decay  float64
	kernel func(device.Parts)
}

// NewUpdater returns an updater that follows o.
func NewUpdater(dev *device.Device, o job.Optimizer) *Updater {
	u := &Updater{optimizer: o, team: dev.Team()}
	u.kernel = u.apply
	return u
}

// Apply reads a parameter and then its slots from old, and writes their new values to next.
// Weight decay skips parameters of fewer than two dimensions.
func (u *Updater) Apply(update Update, next, old [][]float32, grad []float32, dims int) {
	u.update, u.decay = update, 0
	if dims >= 2 {
		u.decay = u.optimizer.WeightDecay
	}
	parts := device.Parts{grad}
	copy(parts[1:], next)
	copy(parts[4:], old)
	u.team.Rows(len(grad), u.kernel, parts[:]...)
}

func (u *Updater) apply(parts device.Parts) {
	o, s, grad, next, old := &u.optimizer, u.update, parts[0], parts[1:], parts[4:]
	if o.Name == "sgd" {
		device.SGD(next[0], next[1], old[0], old[1], grad,
			device.SGDStep{LR: s.Rate, Momentum: o.Momentum, WeightDecay: u.decay, GradScale: s.GradScale})
		return
	}
	device.AdamW(next[0], next[1], next[2], old[0], old[1], old[2], grad, device.AdamWStep{
		LR: s.Rate, Beta1: o.Betas[0], Beta2: o.Betas[1], Eps: o.Eps, WeightDecay: u.decay,
		Step: s.Count, GradScale: s.GradScale,
	})
}
