package device

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"unsafe"
)

func TestBuffersAreAlignedAndExact(t *testing.T) {
	dev := New(0)
	for n := 1; n < 1<<20; n = 3*n + 1 {
		x, ids := dev.Alloc("x", n), dev.AllocInt32("ids", n)
		if len(x) != n || cap(x) != n || len(ids) != n {
			t.Errorf("asked for %d, got lengths %d and %d, capacity %d", n, len(x), len(ids), cap(x))
		}
		if uintptr(unsafe.Pointer(&x[0]))%64 != 0 || uintptr(unsafe.Pointer(&ids[0]))%64 != 0 {
			t.Errorf("buffers of %d are at %p and %p", n, x, ids)
		}
	}
}

func TestLimit(t *testing.T) {
	for _, dev := range []*Device{New(1000), DryRun(1000)} {
		dev.Account("state", 600)
		if x := dev.Alloc("fits", 100); (x == nil) != dev.dry || dev.Err() != nil {
			t.Fatalf("dry=%v: at the limit, got %d elements and %v", dev.dry, len(x), dev.Err())
		}
		if dev.Alloc("huge", 1<<40) != nil || dev.AllocInt32("later", 1) != nil {
			t.Error("allocated past the limit")
		}
		var oom *OutOfMemoryError
		want := []Buffer{{"huge", 4 << 40}, {"state", 600}, {"fits", 400}, {"later", 4}}
		if !errors.As(dev.Err(), &oom) || oom.Needed != 4<<40+1004 || oom.Available != 1000 || !slices.Equal(oom.Largest, want) {
			t.Errorf("got %#v", dev.Err())
		}
		if got := dev.Buffers(); got[0].Name != "state" || len(got) != 4 {
			t.Errorf("the account is %v", got)
		}
	}
}

func TestChooseKernels(t *testing.T) {
	names := SupportedKernels()
	for _, name := range names {
		if set, err := chooseKernels(name); err != nil || set.Name != name {
			t.Errorf("%s: got %s, %v", name, set.Name, err)
		}
	}
	if set, err := chooseKernels(""); err != nil || set.Name != names[len(names)-1] {
		t.Errorf("by default: got %s, %v", set.Name, err)
	}
	if _, err := chooseKernels("sse"); err == nil || !strings.Contains(err.Error(), "portable") {
		t.Errorf("an unknown set: got %v", err)
	}
}
