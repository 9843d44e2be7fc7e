package job_test

import (
	"fmt"

	"github.com/waypost/waypost/trainer/job"
)

func ExampleJob_Set() {
	j := job.Default()
	fmt.Println(j.Set("mesh.fsdp=2"), j.Mesh.Devices())
	fmt.Println(j.Set("train.stesp=10"))
	// Output:
	// <nil> 4
	// --set: unknown key "train.stesp"; did you mean train.steps?
}
