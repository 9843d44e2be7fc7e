package wire

import (
	"cmp"
	"errors"
	"io"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// burstBytes is the most that one system call moves. Short turns of writing and reading keep the
// kernel's copy of the data in the cache. It is just under four of the kernel's largest packets,
// since a runt after them costs as much as a whole one.
const burstBytes = 255 << 10

// ChunkBytes of data fit in one burst, encrypted or not.
const ChunkBytes = 4 * maxPlaintext

// A Stream moves bytes to and from one peer without ever blocking, so that one goroutine can serve
// many peers and spin while it waits. It carries no lengths: both ends know what comes next.
type Stream struct {
	fd      int
	records *records // nil if unencrypted
	in, out queue
	vectors vectors
}

// detach turns a connection into a Stream. It takes the descriptor away from the runtime's poller,
// which would wake a thread for every packet.
func detach(conn net.Conn) (*Stream, error) {
	defer conn.Close()
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return nil, errors.New("the listener must yield plain TCP connections")
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &Stream{}
	controlErr := raw.Control(func(fd uintptr) { s.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return s, cmp.Or(controlErr, err)
}

// Send queues b, which must not change while Sending is true.
func (s *Stream) Send(b []byte) { s.out.push(b) }

// Receive queues b to be filled with the next bytes that arrive.
func (s *Stream) Receive(b []byte) { s.in.push(b) }

// Sending reports whether any queued byte has yet to reach the kernel.
func (s *Stream) Sending() bool {
	return s.out.bytes > 0 || s.records != nil && len(s.records.unsent) > 0
}

// Expected returns the number of bytes queued by Receive that have yet to arrive.
func (s *Stream) Expected() int { return s.in.bytes }

// Interest returns what to poll for before the next Pump, once Pump has moved nothing.
func (s *Stream) Interest() unix.PollFd {
	interest := unix.PollFd{Fd: int32(s.fd)}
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
	if s.records != nil {
		return s.records.write(s.fd, &s.out)
	}
	n, err := unix.Writev(s.fd, s.out.front(&s.vectors))
	s.out.advance(n)
	return err
}

func (s *Stream) read() error {
	if s.records != nil {
		return s.records.read(s.fd, &s.in)
	}
	n, err := unix.Readv(s.fd, s.in.front(&s.vectors))
	s.in.advance(n)
	return endOfFile(n, err)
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

// vectors are the slices of one system call.
type vectors [16][]byte

// front fills v with the first slices, cut off at burstBytes.
func (q *queue) front(v *vectors) [][]byte {
	n, limit := 0, burstBytes
	for ; n < len(v) && q.head+n < len(q.slices) && limit > 0; n++ {
		b := q.slices[q.head+n]
		v[n] = b[:min(len(b), limit)]
		limit -= len(b)
	}
	return v[:n]
}

func (q *queue) first() []byte { return q.slices[q.head] }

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
