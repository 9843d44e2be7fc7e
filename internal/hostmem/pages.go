package hostmem

import "golang.org/x/sys/unix"

// Map returns zeroed memory outside Go's heap, on huge pages where the system has them.
func Map(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err == nil {
		preferHugePages(memory)
	}
	return memory, err
}

// Unmap frees what Map returned.
func Unmap(memory []byte) {
	_ = unix.Munmap(memory) // fails only for memory that is not mapped
}
