package floatzip

import "golang.org/x/sys/cpu"

// Both take a positive multiple of 32 bytes.

//go:noescape
func rotateAVX2(data *byte, n int, bits uint)

//go:noescape
func swapLanesAVX2(low, high *byte, n int, mask uint64, shift uint)

// rotateVectors does the start of rotate's work, and returns how many bytes that was.
func rotateVectors(data []byte, bits uint) int {
	n := len(data) &^ 31
	if n == 0 || !cpu.X86.HasAVX2 {
		return 0
	}
	rotateAVX2(&data[0], n, bits)
	return n
}

// swapVectors does the same for swapLanes.
func swapVectors(low, high []byte, mask uint64, shift uint) int {
	n := len(low) &^ 31
	if n == 0 || !cpu.X86.HasAVX2 {
		return 0
	}
	swapLanesAVX2(&low[0], &high[0], n, mask, shift)
	return n
}
