//go:build !amd64

package tensor

func castVectors([]byte, DType, []byte, DType) int { return 0 }
