package connect

import (
	"net"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/internal/dashboard"
)

// PageFlags say where a command serves the dashboard, and what its link may do.
type PageFlags struct {
	cmd           *cobra.Command
	name, address string
	steer         string // the name of that flag
}

// AddPageFlags adds --ui and --ui-steer to a command that serves the dashboard beside its work.
func AddPageFlags(cmd *cobra.Command) *PageFlags {
	return NamePageFlags(cmd, "ui", "ui-steer", "serve the dashboard and metrics at `[HOST:]PORT`, or off (default: a free port on 127.0.0.1)")
}

// NamePageFlags adds them under other names.
func NamePageFlags(cmd *cobra.Command, address, steer, help string) *PageFlags {
	f := &PageFlags{cmd: cmd, name: address, steer: steer}
	cmd.Flags().StringVar(&f.address, address, "", help)
	cmd.Flags().Bool(steer, false, "print a link that can also save, preempt and pin (default: only to a terminal)")
	return f
}

// Address returns the address to listen on, which is empty for "off".
func (f *PageFlags) Address() (string, error) {
	host, port, err := net.SplitHostPort(f.address)
	switch {
	case f.address == "":
		return dashboard.AnyPort, nil
	case f.address == "off":
		return "", nil
	case err != nil:
		host, port = "127.0.0.1", f.address
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", ui.Usagef("--%s is %q; want a port, like 8080, or HOST:PORT, or off", f.name, f.address)
	}
	return net.JoinHostPort(host, port), nil
}

// Steering reports whether to print the link that can steer. Output that is no terminal may be a
// log that others read.
func (f *PageFlags) Steering() bool {
	if steer, _ := f.cmd.Flags().GetBool(f.steer); f.cmd.Flags().Changed(f.steer) {
		return steer
	}
	return ui.IsTerminal(f.cmd.OutOrStdout())
}
