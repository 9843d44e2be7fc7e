package optimizer_test

import (
	"fmt"

	"github.com/waypost/waypost/trainer/job"
	"github.com/waypost/waypost/trainer/optimizer"
)

func ExampleRate() {
	cosine := job.Optimizer{LR: 1, Schedule: "cosine", Warmup: 2}
	for step := int64(1); step <= 6; step++ {
		fmt.Printf("%.3f\n", optimizer.Rate(cosine, step, 6))
	}
	fmt.Println("ending inside the warm-up:", optimizer.Rate(cosine, 1, 1))
	// Output:
	// 0.500
	// 1.000
	// 1.000
	// 0.854
	// 0.500
	// 0.146
	// ending inside the warm-up: 0.5
}

func ExampleClip() {
	clipped := job.Optimizer{Clip: 2}
	fmt.Printf("%.3f %.3f %.3f\n", optimizer.Clip(clipped, 8), optimizer.Clip(clipped, 1), optimizer.Clip(job.Optimizer{}, 8))
	// Output: 0.250 1.000 1.000
}
