package train_test

import (
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
)

func TestCheckpointsCountSkippedStepsAcrossResumes(t *testing.T) {
	out, skipped := jobtest.Out(t), 0
	for _, steps := range []string{"train.steps=12", "train.steps=15"} {
		job := jobtest.Run(t, 0, jobtest.Tiny(out, "optimizer.name=sgd", "optimizer.lr=1e9", "optimizer.clip=0", "train.non_finite=skip", steps)...)
		for _, step := range job.Events("step") {
			if step.Skipped {
				skipped++
			}
		}
		saved := list(t, out)
		if got := saved[len(saved)-1].Metrics["skipped_steps"]; skipped == 0 || int(got) != skipped {
			t.Errorf("with %s, %d steps were skipped and the checkpoint counts %v", steps, skipped, got)
		}
	}
}
