// Package netnstest makes hosts for tests: network namespaces on a bridge that leads nowhere else.
// It needs root, iproute2 and, for faults, nftables.
package netnstest

import (
	"crypto/rand"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// A Host is a network namespace with one interface, eth0, and no IPv6.
type Host struct {
	Namespace string
	IP        string
	t         testing.TB
}

// Hosts makes n hosts that reach each other. When the test ends, they go, with all that runs in them.
func Hosts(t testing.TB, n int) []*Host {
	t.Helper()
	prefix := "waypost-" + strings.ToLower(rand.Text()[:6])
	hub := newHost(t, prefix+"-hub")
	hub.Run("ip", "link", "add", "bridge", "up", "type", "bridge")
	hosts := make([]*Host, n)
	for i := range hosts {
		h, port := newHost(t, fmt.Sprint(prefix, "-", i)), fmt.Sprint("port", i)
		h.IP = fmt.Sprint("10.77.0.", i+1)
		hub.Run("ip", "link", "add", port, "up", "master", "bridge", "type", "veth", "peer", "name", "eth0", "netns", h.Namespace)
		h.Run("ip", "address", "add", h.IP+"/24", "dev", "eth0")
		h.Run("ip", "link", "set", "eth0", "up")
		hosts[i] = h
	}
	return hosts
}

func newHost(t testing.TB, namespace string) *Host {
	t.Helper()
	h := &Host{Namespace: namespace, t: t}
	h.must(exec.Command("ip", "netns", "add", namespace))
	t.Cleanup(func() {
		h.Kill()
		h.must(exec.Command("ip", "netns", "delete", namespace))
	})
	h.Run("sh", "-c", "f=/proc/sys/net/ipv6/conf/all/disable_ipv6; [ ! -e $f ] || echo 1 >$f")
	h.Run("ip", "link", "set", "lo", "up")
	return h
}

// Command returns a command that runs on the host. The program takes over the command's process.
func (h *Host) Command(args ...string) *exec.Cmd {
	return exec.Command("ip", append([]string{"netns", "exec", h.Namespace}, args...)...)
}

// Run runs a command on the host, which must succeed, and returns its output.
func (h *Host) Run(args ...string) string {
	h.t.Helper()
	return h.must(h.Command(args...))
}

func (h *Host) must(cmd *exec.Cmd) string {
	h.t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		h.t.Fatalf("%v: %v\n%s", cmd.Args, err, output)
	}
	return string(output)
}

// PIDs lists the processes on the host.
func (h *Host) PIDs() []int {
	h.t.Helper()
	var pids []int
	for field := range strings.FieldsSeq(h.must(exec.Command("ip", "netns", "pids", h.Namespace))) {
		pid, _ := strconv.Atoi(field)
		pids = append(pids, pid)
	}
	return pids
}

// Kill kills every process on the host.
func (h *Host) Kill() {
	h.t.Helper()
	for _, pid := range h.PIDs() {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have just ended
	}
}

// Cut silently drops all packets between the host and the others given, or if none are, everyone.
func (h *Host) Cut(others ...*Host) {
	h.t.Helper()
	if len(others) == 0 {
		h.drop("input", "iifname eth0")
		h.drop("output", "oifname eth0")
	}
	for _, other := range others {
		h.drop("input", "ip saddr "+other.IP)
		h.drop("output", "ip daddr "+other.IP)
	}
}

// Lose drops a percentage of the packets that the host receives.
func (h *Host) Lose(percent int) {
	h.t.Helper()
	h.drop("input", fmt.Sprint("iifname eth0 numgen random mod 100 < ", percent))
}

func (h *Host) drop(hook, match string) {
	h.t.Helper()
	h.Run("nft", fmt.Sprintf("table ip faults { chain on_%s { type filter hook %[1]s priority 0; %s drop; }; }", hook, match))
}

// Heal ends the host's cuts and losses.
func (h *Host) Heal() {
	h.t.Helper()
	h.Run("nft", "flush", "ruleset")
}
