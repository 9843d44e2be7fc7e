package stage

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// streamAVX2 copies a positive multiple of 128 bytes to a 64-byte aligned dst, past the cache.
//
//go:noescape
func streamAVX2(dst, src []byte)

// copyUncached is copy for data that nothing reads soon. An ordinary store first reads the line
// that it overwrites, which makes half as much memory traffic again.
func copyUncached(dst, src []byte) {
	if len(src) < 1024 || !cpu.X86.HasAVX2 {
		copy(dst, src)
		return
	}
	head := int(-uintptr(unsafe.Pointer(&dst[0])) & 63)
	tail := head + (len(src)-head)&^127
	copy(dst[:head], src)
	streamAVX2(dst[head:tail], src[head:tail])
	copy(dst[tail:], src[tail:])
}
