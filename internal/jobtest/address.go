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
func FreeAddress(t testing.TB) string {
	t.Helper()
	for {
		address := fmt.Sprint("127.0.0.1:", 10000+(os.Getpid()*61+int(ports.Add(1)))%10000)
		if listener, err := net.Listen("tcp", address); err == nil {
			listener.Close()
			return address
		} else if ports.Load() > 10000 {
			t.Fatal(err)
		}
	}
}
