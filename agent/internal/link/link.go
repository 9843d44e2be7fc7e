// Package link connects an agent and a worker by a Unix socket that also carries open files.
package link

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
)

const maxFiles = 64

// A Conn is a stream of bytes with files attached. One goroutine may read while another writes.
type Conn struct {
	socket   *net.UnixConn
	outgoing []*os.File
	incoming []*os.File
	control  []byte
}

// Pair returns a connection, and its other end as a file for a child process.
func Pair() (*Conn, *os.File, error) {
	// The lock keeps a concurrent fork from inheriting the ends.
	syscall.ForkLock.RLock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(ends[0])
		syscall.CloseOnExec(ends[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(ends[1]), "link")
	conn, err := Open(os.NewFile(uintptr(ends[0]), "link"))
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return conn, theirs, nil
}

// Open takes over one end of a Pair.
func Open(file *os.File) (*Conn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return nil, errors.New("not a Unix socket")
	}
	return New(socket), nil
}

// New takes over a connected socket.
func New(socket *net.UnixConn) *Conn {
	return &Conn{socket: socket, control: make([]byte, syscall.CmsgSpace(4*maxFiles))}
}

// Socket returns the socket, for deadlines and shutdowns.
func (c *Conn) Socket() *net.UnixConn { return c.socket }

// Attach sends copies of files along with the next Write.
func (c *Conn) Attach(files ...*os.File) { c.outgoing = files }

func (c *Conn) Write(p []byte) (int, error) {
	if len(c.outgoing) == 0 {
		return c.socket.Write(p)
	}
	var descriptors []int
	for _, file := range c.outgoing {
		descriptors = append(descriptors, int(file.Fd()))
	}
	c.outgoing = nil
	first, _, err := c.socket.WriteMsgUnix(p, syscall.UnixRights(descriptors...), nil)
	if err != nil || first == len(p) {
		return first, err
	}
	rest, err := c.socket.Write(p[first:])
	return first + rest, err
}

func (c *Conn) Read(p []byte) (int, error) {
	n, controlBytes, _, _, err := c.socket.ReadMsgUnix(p, c.control)
	if err != nil || controlBytes == 0 {
		return max(n, 0), err
	}
	messages, err := syscall.ParseSocketControlMessage(c.control[:controlBytes])
	for _, message := range messages {
		descriptors, rightsErr := syscall.ParseUnixRights(&message)
		err = errors.Join(err, rightsErr)
		for _, descriptor := range descriptors {
			c.incoming = append(c.incoming, os.NewFile(uintptr(descriptor), "shared"))
		}
	}
	return n, err
}

// Take returns the next n files that came with the bytes read so far.
func (c *Conn) Take(n int) ([]*os.File, error) {
	if n > len(c.incoming) {
		return nil, fmt.Errorf("%d of %d files arrived; raise the limit on open files", len(c.incoming), n)
	}
	files := c.incoming[:n:n]
	c.incoming = c.incoming[n:]
	return files, nil
}

// Close ends the connection and wakes its reader and writer.
func (c *Conn) Close() error { return c.socket.Close() }
