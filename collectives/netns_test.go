//go:build netns && linux

package collectives_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/waypost/waypost/collectives"
)

func TestHostWithoutIPv6(t *testing.T) {
	const parentEnv = "COLLECTIVES_TEST_PARENT_NAMESPACE"
	namespace := must(os.Readlink("/proc/self/ns/net"))
	if parent := os.Getenv(parentEnv); parent == "" || parent == namespace {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run", "^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), parentEnv+"="+namespace)
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("in a new network namespace: %v\n%s", err, output)
		}
		return
	}
	if err := os.WriteFile("/proc/sys/net/ipv6/conf/all/disable_ipv6", []byte("1"), 0); !os.IsNotExist(err) {
		must(0, err)
	}
	must(exec.Command("ip", "link", "set", "lo", "up").Output())
	if _, err := net.Listen("tcp6", "[::1]:0"); err == nil {
		t.Fatal("IPv6 still works")
	}
	configs := configure(t, "aab", 1<<20)
	for rank := range configs {
		listener := must(net.Listen("tcp", ":0"))
		t.Cleanup(func() { listener.Close() })
		configs[rank].Listener = listener
		configs[0].Peers[rank] = collectives.Peer{Host: configs[0].Peers[rank].Host, Addr: fmt.Sprintf("localhost:%d", listener.Addr().(*net.TCPAddr).Port)}
	}
	finish(t, spawnAll(t, configs, "few", "few", "few"))
}
