package device_test

import (
	"fmt"

	"github.com/waypost/waypost/device"
)

func Example() {
	dev := device.New(16 << 20)
	work, y := device.NewWorkspace(dev, "scratch"), dev.Alloc("y", 4)
	if err := dev.Err(); err != nil {
		panic(err)
	}
	x := device.Dense([]float32{1, 2, 3, 4, 5, 6}, 3)
	work.MatMul(device.Dense(y, 2), x, x, device.Product{TransposeB: true, Bias: []float32{100, 200}})
	fmt.Println(y)
	// Output: [114 232 132 277]
}

func ExampleDryRun() {
	dev := device.DryRun(1 << 30)
	dev.Account("state", 512<<20)
	dev.Alloc("activations", 1<<28)
	fmt.Println(dev.Err())
	// Output: out of device memory: 1.5 GiB needed, 1.0 GiB available; the largest buffers are activations (1.0 GiB), state (512 MiB)
}
