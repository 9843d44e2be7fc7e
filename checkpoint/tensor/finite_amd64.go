package tensor

import "golang.org/x/sys/cpu"

// carriesAVX2 is carriesGo for a positive multiple of 128 bytes.
//
//go:noescape
func carriesAVX2(data []byte, mask, low uint64) uint64

func carries(data []byte, mask, low uint64) uint64 {
	body := len(data) &^ 127
	if body == 0 || !cpu.X86.HasAVX2 {
		return carriesGo(data, mask, low)
	}
	return carriesAVX2(data[:body], mask, low) | carriesGo(data[body:], mask, low)
}
