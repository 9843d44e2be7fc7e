// Package pacing keeps the kernel from spacing out short bursts on a TCP socket.
package pacing
