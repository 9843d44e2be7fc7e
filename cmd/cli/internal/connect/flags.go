// Package connect holds the flags by which commands reach a coordinator.
package connect

import (
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/internal/auth"
)

// Patience is how long a command that a person waits for goes on without a leader.
const Patience = 10 * time.Second

// Flags are --coordinator, --secret-file and --coordinator-timeout.
type Flags struct {
	Addresses  []string
	SecretFile string
	Timeout    time.Duration
}

// AddFlags adds the flags to cmd, with timeout as the default wait for a leader.
func AddFlags(cmd *cobra.Command, timeout time.Duration) *Flags {
	f := &Flags{}
	cmd.Flags().StringSliceVar(&f.Addresses, "coordinator", nil, "the coordinator's nodes, as `HOST:PORT,...`")
	cmd.Flags().DurationVar(&f.Timeout, "coordinator-timeout", timeout, "how long to wait for the coordinator to have a leader")
	SecretFlag(cmd, &f.SecretFile)
	return f
}

// SecretFlag adds only --secret-file.
func SecretFlag(cmd *cobra.Command, path *string) {
	cmd.Flags().StringVar(path, "secret-file", "", "the `FILE` that holds the secret (default $"+auth.Env+")")
}

// Secret loads the secret, or returns nil if neither the flag nor the environment names a file.
func (f *Flags) Secret() (*auth.Secret, error) {
	if f.SecretFile == "" && os.Getenv(auth.Env) == "" {
		return nil, nil
	}
	return LoadSecret(f.SecretFile)
}

// LoadSecret loads the secret. Its absence is a usage error.
func LoadSecret(path string) (*auth.Secret, error) {
	secret, err := auth.Load(path)
	if err != nil {
		return nil, ui.Usage(err)
	}
	return secret, nil
}

// Client returns a client of the coordinator that the flags name.
func (f *Flags) Client() (*coordinator.Client, error) {
	if len(f.Addresses) == 0 {
		return nil, ui.Usage(errors.New("--coordinator is missing: give the nodes as HOST:PORT,HOST:PORT"))
	}
	secret, err := f.Secret()
	if err != nil {
		return nil, err
	}
	options := coordinator.Options{Secret: secret, Patience: f.Timeout}
	for _, address := range f.Addresses {
		options.Addresses = append(options.Addresses, strings.TrimSpace(address))
	}
	client, err := coordinator.New(options)
	if err != nil {
		return nil, ui.Usage(err)
	}
	return client, nil
}
