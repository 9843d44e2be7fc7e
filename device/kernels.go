package device

import (
	"fmt"
	"iter"
	"os"
	"strings"

	"github.com/waypost/waypost/device/internal/kernel"
)

const kernelsVariable = "WAYPOST_KERNELS"

var active, errKernels = chooseKernels(os.Getenv(kernelsVariable))

// Kernels names the kernel set in use: "avx512", "avx2", "neon" or "portable". It is the
// fastest that the CPU has, unless the environment variable WAYPOST_KERNELS names
// another. [Device.Err] reports a name that the CPU cannot honour.
func Kernels() string { return active.Name }

// SupportedKernels names the kernel sets that this CPU can run, the fastest last.
func SupportedKernels() (names []string) {
	for _, set := range kernel.Supported() {
		names = append(names, set.Name)
	}
	return names
}

func chooseKernels(name string) (set *kernel.Set, err error) {
	for _, set = range kernel.Supported() {
		if set.Name == name {
			return set, nil
		}
	}
	if name != "" {
		err = fmt.Errorf("%s is %q; unset it, or choose from this CPU's %s",
			kernelsVariable, name, strings.Join(SupportedKernels(), ", "))
	}
	return set, err
}

// pieceSize bounds the elements in one call to assembly, which Go cannot preempt.
const pieceSize = 1 << 17

// pieces cuts [0, n) into ranges of size, and a shorter last one.
func pieces(n, size int) iter.Seq2[int, int] {
	return func(yield func(int, int) bool) {
		for i := 0; i < n; i += size {
			if !yield(i, min(i+size, n)) {
				return
			}
		}
	}
}

// need panics unless a kernel's operands fit together.
func need(ok bool, kernel string) {
	if !ok {
		panic("device: the operands of " + kernel + " do not fit together")
	}
}

func sameLength(first []float32, others ...[]float32) bool {
	for _, s := range others {
		if len(s) != len(first) {
			return false
		}
	}
	return true
}
