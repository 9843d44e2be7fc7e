package coordinatorcmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/connect"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/internal/dashboard"
)

// servePage serves the cluster's dashboard and prints its link. A node runs on without it.
func servePage(cmd *cobra.Command, address string, steering bool, nodes []string, secret *coordinator.Secret) (stop func()) {
	if address == "" {
		return func() {}
	}
	client, err := coordinator.New(coordinator.Options{Addresses: nodes, Secret: secret, Patience: connect.Patience})
	var page *dashboard.Server
	if err == nil {
		page, err = dashboard.Serve(dashboard.Options{Address: address, Client: client, Secret: secret})
	}
	if err != nil {
		cmd.PrintErrln("waypost: warning: no dashboard:", err)
		return func() {}
	}
	fmt.Fprintf(cmd.OutOrStdout(), "dashboard: %s\n", page.Link(steering))
	return func() {
		page.Close()
		client.Close()
	}
}
