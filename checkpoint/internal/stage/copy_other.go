//go:build !amd64

package stage

func copyUncached(dst, src []byte) { copy(dst, src) }
