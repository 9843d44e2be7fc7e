package wire

import (
	"errors"
	"net"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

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
