package wire

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"syscall"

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

// Pump writes and reads what it can at once, and reports whether that was anything.
func (s *Stream) Pump() (moved bool, err error) {
	var written, read int
	if s.Sending() {
		if written, err = s.write(); fatal(err) {
			return false, err
		}
	}
	if s.Expected() > 0 {
		if read, err = s.read(); fatal(err) {
			return false, err
		}
	}
	return written > 0 || read > 0, nil
}

func fatal(err error) bool {
	return err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR)
}

func (s *Stream) write() (int, error) {
	if s.tls == nil {
		n, err := unix.Writev(s.socket.fd, s.out.front())
		s.out.advance(n)
		return n, err
	}
	socket := s.socket
	if socket.written == len(socket.sealed) {
		socket.sealed, socket.written = socket.sealed[:0], 0
		for room := sealBytes; room > 0 && s.out.bytes > 0; {
			next := s.out.front()[0]
			n, err := s.tls.Write(next[:min(room, len(next))])
			if err != nil {
				return 0, err
			}
			s.out.advance(n)
			room -= n
		}
	}
	n, err := unix.Write(socket.fd, socket.sealed[socket.written:])
	socket.written += max(n, 0)
	return n, err
}

// read returns a positive number if it made progress.
func (s *Stream) read() (total int, err error) {
	if s.tls == nil {
		total, err = unix.Readv(s.socket.fd, s.in.front())
		s.in.advance(total)
		return total, endOfFile(total, err)
	}
	if err := s.socket.refill(); err != nil {
		return 0, err
	}
	for err == nil && s.in.bytes > 0 {
		var n int
		n, err = s.tls.Read(s.in.front()[0])
		s.in.advance(n)
		total += n
	}
	if errors.Is(err, unix.EAGAIN) {
		total++ // what was used up came from the buffer; the kernel may hold more
	}
	return total, err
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

// A socket lies under TLS. It is an ordinary connection during the handshake. Once detached, it
// reads and writes memory, many records at a time, and fails a read with EAGAIN when it runs dry,
// which TLS treats as temporary.
type socket struct {
	net.Conn
	detached bool
	fd       int
	sealed   []byte // to send
	written  int
	arrived  []byte
	consumed int
	dry      bool // TLS has asked for more than has arrived
}

// refill reads from the kernel if TLS can do nothing without.
func (s *socket) refill() error {
	if !s.dry {
		return nil
	}
	s.arrived = slices.Grow(s.arrived[:0], min(2*len(s.arrived)+4096, sealBytes))
	n, err := unix.Read(s.fd, s.arrived[:cap(s.arrived)])
	s.arrived, s.consumed, s.dry = s.arrived[:max(n, 0)], 0, n <= 0
	return endOfFile(n, err)
}

func (s *socket) Read(b []byte) (int, error) {
	if !s.detached {
		return s.Conn.Read(b)
	}
	if s.dry = s.consumed == len(s.arrived); s.dry {
		return 0, unix.EAGAIN
	}
	n := copy(b, s.arrived[s.consumed:])
	s.consumed += n
	return n, nil
}

func (s *socket) Write(b []byte) (int, error) {
	if !s.detached {
		return s.Conn.Write(b)
	}
	s.sealed = append(s.sealed, b...)
	return len(b), nil
}

// detach takes the descriptor away from the runtime's poller, which would wake a thread for every
// packet.
func (s *socket) detach() error {
	conn, ok := s.Conn.(syscall.Conn)
	if !ok {
		return errors.New("the listener must yield plain TCP connections")
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	if controlErr := raw.Control(func(fd uintptr) { s.fd, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }); controlErr != nil {
		return controlErr
	}
	s.detached = err == nil
	s.Close()
	return err
}
