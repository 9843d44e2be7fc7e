package collbench

import (
	"net"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/internal/auth"
)

func TestBareLoopsLeaveBBRToo(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if !usesBBR(t, listener.(*net.TCPListener)) {
		t.Skip("this system's congestion control is not BBR")
	}
	var o orders
	o.Transport, o.Secret, o.Peers = TCPLoop, auth.New().Bytes(), []collectives.Peer{{Addr: listener.Addr().String()}}
	for _, o.Rank = range []int{1, 0} {
		conn, err := o.connect(listener)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if usesBBR(t, conn.(*net.TCPConn)) {
			t.Errorf("rank %d kept BBR", o.Rank)
		}
	}
}

func usesBBR(t *testing.T, socket syscall.Conn) bool {
	var name string
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { name, _ = unix.GetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION) })
	}
	if err != nil {
		t.Fatal(err)
	}
	return strings.HasPrefix(name, "bbr")
}
