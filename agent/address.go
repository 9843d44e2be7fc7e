package agent

import (
	"context"
	"fmt"
	"net"
	"slices"

	"github.com/waypost/waypost/coordinator"
)

// Address returns the address at which the generation's other hosts reach this one, or "" if there
// are none. Every host must call it once. It is the address that leads to the coordinator or, on the coordinator's own
// host, the one that leads to another host.
func (h *Host) Address(ctx context.Context, generation *coordinator.Generation) (string, error) {
	if len(generation.Members) == 1 {
		return "", nil
	}
	mine := h.Advertise
	for _, target := range append(slices.Clone(h.Coordinator), h.Master) {
		if mine == "" {
			mine = routeTo(target)
		}
	}
	all, err := Exchange(ctx, generation, "address", mine)
	if err != nil {
		return "", err
	}
	for _, theirs := range all {
		if h.Advertise == "" && !isRoutable(mine) && isRoutable(theirs) {
			mine = routeTo(net.JoinHostPort(theirs, "1"))
		}
	}
	if mine == "" {
		return "", Fatal(fmt.Errorf("%s cannot tell its own address: pass --advertise", generation.Members[generation.Index].Host))
	}
	return mine, nil
}

// routeTo returns the local address that leads to target, or "". It sends nothing.
func routeTo(target string) string {
	conn, err := net.Dial("udp", target)
	if err != nil {
		return ""
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).IP.String()
}

func isRoutable(address string) bool { return address != "" && !net.ParseIP(address).IsLoopback() }

// isLocal reports whether a name or address is this host's.
func isLocal(host string) bool {
	conn, err := net.ListenPacket("udp", net.JoinHostPort(host, "0"))
	if err == nil {
		conn.Close()
	}
	return err == nil
}
