package kernel

import "golang.org/x/sys/cpu"

// Supported returns the sets that this CPU can run, the fastest last.
func Supported() []*Set {
	sets := []*Set{&portable}
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA {
		sets = append(sets, &setAVX2)
		if cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL {
			sets = append(sets, &setAVX512)
		}
	}
	return sets
}
