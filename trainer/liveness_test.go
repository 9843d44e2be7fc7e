package trainer_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/waypost/waypost/device"
	"github.com/waypost/waypost/trainer/arch"
	"github.com/waypost/waypost/trainer/job"
)

func TestThePeakIsWhatRunsOutOfMemory(t *testing.T) {
	for _, recompute := range []string{"false", "true"} {
		j, err := job.Load(nil, nil, []string{"data.format=synthetic", "mesh.device_memory=1MiB", "train.recompute=" + recompute})
		if err != nil {
			t.Fatal(err)
		}
		plan, err := arch.Plan(j, nil)
		if err != nil {
			t.Fatal(err)
		}
		live := plan.Liveness(0)
		refusal := plan.Fit()
		full, _ := errors.AsType[*device.OutOfMemoryError](refusal)
		for _, buffer := range live.Largest[:5] {
			if !strings.Contains(refusal.Error(), buffer.Name+" (") {
				t.Errorf("%v is among the largest, and not in: %v", buffer, refusal)
			}
		}
		var sum int64
		for _, part := range append(live.Held, live.Stages...) {
			sum += part.Bytes
		}
		if first, second := live.Stages[1], live.Stages[2]; sum != full.Needed || live.Peak != sum || first.Bytes == 0 || first.Bytes != second.Bytes {
			t.Errorf("the parts add up to %d of %d, with the layers %v and %v", sum, full.Needed, first, second)
		}
	}
}
