package jobtest

import (
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"testing"
)

var ports atomic.Int64

// FreeAddress returns a loopback address whose port lies below those that the kernel hands out.
// Until the test ends it holds the UDP port of that number, which keeps other processes' tests off
// the address while nothing listens there.
func FreeAddress(t testing.TB) string {
	t.Helper()
	for {
		address := fmt.Sprint("127.0.0.1:", 10000+(os.Getpid()*61+int(ports.Add(1)))%10000)
		if claim, err := reserve(address); err == nil {
			t.Cleanup(func() { claim.Close() })
			return address
		} else if ports.Load() > 10000 {
			t.Fatal(err)
		}
	}
}

func reserve(address string) (net.PacketConn, error) {
	claim, err := net.ListenPacket("udp", address)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		claim.Close()
		return nil, err
	}
	listener.Close()
	return claim, nil
}
