// Package device is a simulated accelerator: memory that is accounted against
// a limit, and float32 kernels that work on plain slices.
//
// A kernel's result is a function of its operands' values alone. It does not
// depend on alignment, on what scratch memory held, on the number of threads, or on
// which assembly the CPU runs. Kernels panic on operands of the wrong size,
// allocate nothing, and are safe to call from many goroutines on separate outputs.
package device

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unsafe"

	"github.com/dustin/go-humanize"
)

const alignment = 64 // a cache line

// A Device hands out buffers and keeps their account. Buffers are never freed
// one by one: a program plans its memory, checks [Device.Err], and then runs.
// A Device is not safe for concurrent use.
type Device struct {
	limit, used int64
	dry         bool
	buffers     []Buffer
	team        *Team
}

// A Buffer is one entry of a device's account.
type Buffer struct {
	Name  string
	Bytes int64
}

// New returns a device with limit bytes of memory. Zero means no limit.
func New(limit int64) *Device { return &Device{limit: limit} }

// DryRun returns a device that keeps the account but allocates nothing: all
// its buffers are nil.
func DryRun(limit int64) *Device { return &Device{limit: limit, dry: true} }

// Alloc returns n zeros, aligned to 64 bytes. Past the limit it returns nil and
// goes on counting, so that [Device.Err] can report the whole need.
func (d *Device) Alloc(name string, n int) []float32 { return alloc[float32](d, name, n) }

// AllocInt32 is [Device.Alloc] for integers.
func (d *Device) AllocInt32(name string, n int) []int32 { return alloc[int32](d, name, n) }

// Account charges the device for memory that is held elsewhere.
func (d *Device) Account(name string, bytes int64) {
	d.buffers = append(d.buffers, Buffer{name, bytes})
	d.used += bytes
}

// Buffers returns the account, in the order in which it was made.
func (d *Device) Buffers() []Buffer { return slices.Clone(d.buffers) }

// Used returns the bytes asked for so far, which may exceed the limit.
func (d *Device) Used() int64 { return d.used }

// Err returns an [*OutOfMemoryError] if more was asked for than the limit allows.
// It also reports an unusable choice of [Kernels].
func (d *Device) Err() error {
	if !d.full() {
		return errKernels
	}
	largest := d.Buffers()
	slices.SortStableFunc(largest, func(a, b Buffer) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return &OutOfMemoryError{Needed: d.used, Available: d.limit, Largest: largest[:min(5, len(largest))]}
}

func (d *Device) full() bool { return d.limit > 0 && d.used > d.limit }

func alloc[T float32 | int32](d *Device, name string, n int) []T {
	d.Account(name, 4*int64(n))
	if d.dry || d.full() || n == 0 {
		return nil
	}
	buffer := make([]T, n+alignment/4)
	return buffer[-uintptr(unsafe.Pointer(&buffer[0]))%alignment/4:][:n:n]
}

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }

// OutOfMemoryError says that a memory plan does not fit its device.
type OutOfMemoryError struct {
	Needed, Available int64
	Largest           []Buffer
}

func (e *OutOfMemoryError) Error() string {
	largest := make([]string, len(e.Largest))
	for i, b := range e.Largest {
		largest[i] = fmt.Sprintf("%s (%s)", b.Name, humanize.IBytes(uint64(b.Bytes)))
	}
	return fmt.Sprintf("out of device memory: %s needed, %s available; the largest buffers are %s",
		humanize.IBytes(uint64(e.Needed)), humanize.IBytes(uint64(e.Available)), strings.Join(largest, ", "))
}
