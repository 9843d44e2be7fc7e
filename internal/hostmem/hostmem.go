// Package hostmem says how much memory there is, and maps large buffers.
package hostmem

import "github.com/KimMachineGun/automemlimit/memlimit"

// Limit returns the bytes that this host's or container's processes may use, or 0 if unknown.
func Limit() uint64 {
	have, _ := memlimit.FromSystem()
	if limit, err := memlimit.FromCgroup(); err == nil {
		have = min(have, limit)
	}
	return have
}
