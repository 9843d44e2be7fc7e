// Package coordinatorcmd is `waypost coordinator`.
package coordinatorcmd

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/connect"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/coordinator"
	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/internal/auth"
)

// Command returns `waypost coordinator`.
func Command() *cobra.Command {
	return ui.Group("coordinator", "Run and operate a coordinator cluster",
		startCommand(), localCommand(), statusCommand(),
		operation("remove HOST:PORT", "Remove a member, running or not", " c:7070", remove),
		operation("snapshot", "Make the leader take a snapshot and shorten its log now", "",
			func(cmd *cobra.Command, client *coordinator.Client, _ []string) error {
				return client.Snapshot(cmd.Context())
			}),
		operation("backup FILE", "Write the jobs and the catalog to a new file", " monday.backup", backup),
		operation("restore FILE", "Replace the jobs and the catalog with a backup, while no job runs", " monday.backup", restore))
}

// operation returns a command that calls a cluster. The words of use after the first are its arguments.
func operation(use, short, exampleArgs string, run func(*cobra.Command, *coordinator.Client, []string) error) *cobra.Command {
	words := strings.Fields(use)
	cmd := &cobra.Command{
		Use:     use,
		Short:   short,
		Example: fmt.Sprintf("  waypost coordinator %s%s --coordinator a:7070,b:7070 --secret-file cluster.secret", words[0], exampleArgs),
		Args:    ui.Args(words[1:]...),
	}
	flags := connect.AddFlags(cmd, connect.Patience)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		client, err := flags.Client()
		if err != nil {
			return err
		}
		defer client.Close()
		return run(cmd, client, args)
	}
	return cmd
}

func statusCommand() *cobra.Command {
	var asJSON *bool
	cmd := operation("status", "List the members and the leader; fails if there is no quorum", "",
		func(cmd *cobra.Command, client *coordinator.Client, _ []string) error {
			cluster, err := client.Cluster(cmd.Context())
			if err != nil {
				return err
			}
			if *asJSON {
				return ui.JSON(cmd.OutOrStdout(), connect.Plain(cluster))
			}
			rows := [][]string{{"MEMBER", "STATE"}}
			for _, member := range cluster.Members {
				state := "follower"
				if member.Leader {
					state = fmt.Sprintf("leader (term %d, entry %d)", cluster.Term, cluster.AppliedIndex)
				} else if !member.Reachable {
					state = "unreachable"
				}
				rows = append(rows, []string{member.Address, state})
			}
			return ui.Table(cmd.OutOrStdout(), rows)
		})
	asJSON = ui.JSONFlag(cmd)
	return cmd
}

func remove(cmd *cobra.Command, client *coordinator.Client, args []string) error {
	cluster, err := client.Cluster(cmd.Context())
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(cluster.Members, func(m *pb.Member) bool { return m.Address == args[0] }) {
		return fmt.Errorf("%s is no member: `waypost coordinator status` lists them", args[0])
	}
	return client.RemoveMember(cmd.Context(), args[0])
}

func backup(cmd *cobra.Command, client *coordinator.Client, args []string) error {
	data, err := client.Backup(cmd.Context())
	if err != nil {
		return err
	}
	return auth.WritePrivate(args[0], data)
}

func restore(cmd *cobra.Command, client *coordinator.Client, args []string) error {
	data, err := os.ReadFile(args[0])
	if err != nil {
		return err
	}
	if err := client.Restore(cmd.Context(), data); err != nil {
		return fmt.Errorf("restore %s: %w", args[0], err)
	}
	return nil
}
