//go:build !linux

package device

func preferHugePages([]float32) {}
