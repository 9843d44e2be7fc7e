// Package park puts a goroutine to sleep in the kernel, and lets other goroutines run at once.
//
// An ordinary system call keeps its thread's share of GOMAXPROCS until the runtime's monitor
// notices, which can take 20 ms. That is too long when the goroutine being waited for is the one
// that needs the share.
package park
