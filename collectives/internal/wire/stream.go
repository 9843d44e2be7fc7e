package wire

import (
	"crypto/tls"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

const (
	maxVectors = 8         // slices in one system call
	sealBytes  = 128 << 10 // plaintext encrypted for one system call
)

// A Stream moves bytes to and from one peer without ever blocking, so that one goroutine can serve
// many peers and spin while it waits. It carries no lengths: both ends know what comes next.
type Stream struct {
	socket  *socket
	tls     *tls.Conn // nil if unencrypted
	in, out queue
}

// Send queues b, which must not change while Sending is true.
func (s *Stream) Send(b []byte) { s.out.push(b) }

// Receive queues b to be filled with the next bytes that arrive.
func (s *Stream) Receive(b []byte) { s.in.push(b) }

// Sending reports whether any queued byte has yet to reach the kernel.
func (s *Stream) Sending() bool { return s.out.bytes > 0 || len(s.socket.sealed) > s.socket.written }

// Expected returns the number of bytes queued by Receive that have yet to arrive.
func (s *Stream) Expected() int { return s.in.bytes }

// Interest returns what to poll for before the next Pump, once Pump has moved nothing.
func (s *Stream) Interest() unix.PollFd {
	interest := unix.PollFd{Fd: int32(s.socket.fd)}
	if s.Sending() {
		interest.Events |= unix.POLLOUT
	}
	if s.Expected() > 0 {
		interest.Events |= unix.POLLIN
	}
	return interest
}

// Pump writes and reads what it can at once. It returns false if it has to wait for the peer.
func (s *Stream) Pump() (moved bool, err error) {
	if s.Sending() {
		if err = s.write(); fatal(err) {
			return false, err
		}
		moved = !errors.Is(err, unix.EAGAIN)
	}
	if s.Expected() > 0 {
		if err = s.read(); fatal(err) {
			return false, err
		}
		moved = moved || !errors.Is(err, unix.EAGAIN)
	}
	return moved, nil
}

func fatal(err error) bool {
	return err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR)
}

func (s *Stream) write() error {
	if s.tls == nil {
		n, err := unix.Writev(s.socket.fd, s.out.front())
		s.out.advance(n)
		return err
	}
	socket := s.socket
	if socket.written == len(socket.sealed) {
		socket.sealed, socket.written = socket.sealed[:0], 0
		for room := sealBytes; room > 0 && s.out.bytes > 0; {
			next := s.out.front()[0]
			n, err := s.tls.Write(next[:min(room, len(next))])
			if err != nil {
				return err
			}
			s.out.advance(n)
			room -= n
		}
	}
	n, err := unix.Write(socket.fd, socket.sealed[socket.written:])
	socket.written += max(n, 0)
	return err
}

func (s *Stream) read() error {
	if s.tls == nil {
		n, err := unix.Readv(s.socket.fd, s.in.front())
		s.in.advance(n)
		return endOfFile(n, err)
	}
	if err := s.socket.refill(); err != nil {
		return err
	}
	for s.in.bytes > 0 && !s.socket.dry {
		n, err := s.tls.Read(s.in.front()[0])
		if s.in.advance(n); fatal(err) {
			return err
		}
	}
	return nil
}

func endOfFile(n int, err error) error {
	if n == 0 && err == nil {
		return io.EOF
	}
	return err
}

// A queue is a list of slices that is used up from the front, and reuses its memory.
type queue struct {
	slices      [][]byte
	head, bytes int
}

func (q *queue) push(b []byte) {
	if len(b) > 0 {
		q.slices = append(q.slices, b)
		q.bytes += len(b)
	}
}

func (q *queue) front() [][]byte { return q.slices[q.head:min(q.head+maxVectors, len(q.slices))] }

func (q *queue) advance(n int) {
	for n > 0 {
		step := min(n, len(q.slices[q.head]))
		n, q.bytes = n-step, q.bytes-step
		if q.slices[q.head] = q.slices[q.head][step:]; len(q.slices[q.head]) == 0 {
			q.head++
		}
	}
	if q.bytes == 0 {
		q.slices, q.head = q.slices[:0], 0
	}
}
