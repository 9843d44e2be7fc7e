package wire

import (
	"os"
	"slices"
	"strings"
)

// ListLocal returns the addresses that ListenLocal has opened for this user and scope.
func ListLocal() ([]string, error) {
	table, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return nil, err
	}
	prefix := localPrefix()
	addresses := slices.DeleteFunc(strings.Fields(string(table)), func(field string) bool { return !strings.HasPrefix(field, prefix) })
	slices.Sort(addresses)
	return slices.Compact(addresses), nil
}
