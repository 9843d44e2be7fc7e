//go:build !amd64

package tensor

func carries(data []byte, mask, low uint64) uint64 { return carriesGo(data, mask, low) }
