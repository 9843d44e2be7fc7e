//go:build !amd64

package floatzip

func rotateVectors([]byte, uint) int { return 0 }

func swapVectors([]byte, []byte, uint64, uint) int { return 0 }
