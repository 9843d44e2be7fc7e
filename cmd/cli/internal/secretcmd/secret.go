// Package secretcmd is `waypost secret`.
package secretcmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/connect"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/internal/auth"
)

// Command returns `waypost secret`.
func Command() *cobra.Command {
	return ui.Group("secret", "Make the secret that hosts share",
		&cobra.Command{
			Use:     "new FILE",
			Short:   "Write a new secret to a file that only you can read",
			Example: "  waypost secret new cluster.secret\n  export " + auth.Env + "=$PWD/cluster.secret",
			Args:    ui.Args("FILE"),
			RunE: func(cmd *cobra.Command, args []string) error {
				if err := auth.New().Write(args[0]); err != nil {
					return err
				}
				cmd.PrintErrf("Wrote %s. Copy it to each host, and name it with --secret-file or %s.\n", args[0], auth.Env)
				return nil
			},
		},
		derive("read-only", "Write a credential that can look at jobs and the catalog, and change nothing", "viewer.secret",
			func(secret *auth.Secret, path string) error { return secret.ReadOnly().Write(path) }),
		tokenCommand(),
		derive("pem", "Write the secret as a certificate and key, for other gRPC clients", "client.pem", (*auth.Secret).WritePEM))
}

func tokenCommand() *cobra.Command {
	var steering bool
	cmd := derive("token", "Write a bearer token for the dashboard's port, for Prometheus", "prometheus.token", func(secret *auth.Secret, path string) error {
		if steering && secret.IsReadOnly() {
			return ui.Usagef("--steer needs the full secret, not a read-only credential")
		}
		return auth.WritePrivate(path, []byte(secret.Token(steering)+"\n"))
	})
	cmd.Flags().BoolVar(&steering, "steer", false, "a token that can also save, preempt, pin and use pprof")
	return cmd
}

func derive(name, short, example string, write func(*auth.Secret, string) error) *cobra.Command {
	var source string
	cmd := &cobra.Command{
		Use:     name + " FILE",
		Short:   short,
		Example: fmt.Sprintf("  waypost secret %s %s --secret-file cluster.secret", name, example),
		Args:    ui.Args("FILE"),
		RunE: func(_ *cobra.Command, args []string) error {
			secret, err := connect.LoadSecret(source)
			if err != nil {
				return err
			}
			return write(secret, args[0])
		},
	}
	connect.SecretFlag(cmd, &source)
	return cmd
}
