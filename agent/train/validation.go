package train

import (
	"math"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/agent/train/internal/protocol"
)

const (
	validationMetric = "val_loss"
	skippedMetric    = "skipped_steps"
)

// validated records a validation with the step that the worker holds, for that step's checkpoint.
// Every worker has the same result, so the first one's is reported.
func (r *run) validated(s *seat, m protocol.Validated) {
	held := &s.held[len(s.held)-1]
	held.Validation = &m.Loss
	if s == r.pool.seats[0] {
		r.host.Emit(event.Validation{Step: held.At.Step, Loss: event.Number(m.Loss), Seconds: m.Took.Seconds()})
	}
}

// metrics returns what a step's checkpoint records of it.
func metrics(step protocol.Stepped) map[string]float64 {
	all := map[string]float64{}
	if step.Took > 0 && !step.Skipped {
		all[lossMetric] = step.Loss
	}
	if step.At.Skipped > 0 {
		all[skippedMetric] = float64(step.At.Skipped)
	}
	// A metric that is not finite would keep the job from resuming from the checkpoint.
	if loss := step.Validation; loss != nil && !math.IsNaN(*loss) {
		all[validationMetric] = *loss
	}
	return all
}
