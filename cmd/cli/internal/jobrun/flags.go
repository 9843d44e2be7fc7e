// Package jobrun is what the commands that act as a job's agent share: their flags, signals,
// output and exit codes.
package jobrun

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/cmd/cli/internal/connect"
	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/preemption"
	"github.com/waypost/waypost/storage"
)

const supervisedFlag = "supervised"

// Flags place an agent in a job.
type Flags struct {
	// SecretOptional lets a job on several hosts go without a secret file.
	SecretOptional bool

	cmd     *cobra.Command
	config  agent.Config
	connect *connect.Flags
	page    *connect.PageFlags
	nodes   string
	rank    int
	notices []string
}

// AddFlags adds the flags to cmd.
func AddFlags(cmd *cobra.Command) *Flags {
	f := &Flags{cmd: cmd, connect: connect.AddFlags(cmd, coordinator.DefaultPatience), page: connect.AddPageFlags(cmd)}
	flags := cmd.Flags()
	flags.StringVar(&f.config.Job, "job", "", "the job's `NAME` (default: the last part of the output)")
	flags.StringVar(&f.nodes, "nodes", "1", "the number of hosts, as `N` or MIN:MAX")
	flags.IntVar(&f.rank, "node-rank", 0, "this host's `RANK` (default: from NODE_RANK, Slurm or the Indexed Job, or else by arrival)")
	flags.StringVar(&f.config.Master, "master", "", "without --coordinator, the first `HOST[:PORT]` (default: from MASTER_ADDR, Slurm or the Indexed Job)")
	flags.StringVar(&f.config.Advertise, "advertise", "", "the `ADDRESS` at which other hosts reach this one (default: the one that leads to the coordinator)")
	flags.BoolVar(&f.config.Unencrypted, "no-encrypt", false, "send tensors between hosts in the clear, on a trusted network")
	flags.StringArrayVar(&f.notices, "notice", nil, "also take preemption notices from `SOURCE`: "+preemption.SourceHelp)
	flags.DurationVar(&f.config.Grace, "grace", preemption.DefaultGrace, "the time that a signal leaves for saving")
	flags.IntVar(&f.config.MaxRestarts, "max-restarts", 10, "how many failures the job survives between two checkpoints")
	flags.Bool(supervisedFlag, false, "for a scheduler that acts on exit codes: exit with 3 if cancelled, and 75 if the first host vanishes")
	return f
}

// Config checks the flags, and returns the agent's configuration for a job that saves to out,
// which is empty if only its workers know.
func (f *Flags) Config(out string) (agent.Config, error) {
	c := f.config
	var err error
	if out != "" {
		store, err := storage.Open(f.cmd.Context(), out)
		if err != nil {
			return c, fmt.Errorf("--out: %w", err)
		}
		defer store.Close()
		c.Out = store.URL("")
	}
	c.Job, c.Patience = cmp.Or(c.Job, DefaultName(c.Out)), f.connect.Timeout
	for _, address := range f.connect.Addresses {
		c.Coordinator = append(c.Coordinator, strings.TrimSpace(address))
	}
	if f.cmd.Flags().Changed("node-rank") {
		c.NodeRank = &f.rank
	}
	if c.Grace <= 0 || c.MaxRestarts < 0 {
		return c, errors.New("--grace must be positive, and --max-restarts at least 0")
	}
	if c.MinNodes, c.MaxNodes, err = ParseNodes(f.nodes); err != nil {
		return c, err
	}
	if c.Dashboard, err = f.page.Address(); err != nil {
		return c, err
	}
	c.Steering = f.page.Steering()
	for _, value := range f.notices {
		source, err := preemption.Parse(value, c.Grace)
		if err != nil {
			return c, fmt.Errorf("--notice: %w", err)
		}
		c.Sources = append(c.Sources, source)
	}
	hasSecret := f.connect.SecretFile != "" || os.Getenv(auth.Env) != ""
	if c.MaxNodes > 1 && (hasSecret || !f.SecretOptional) || len(c.Coordinator) > 0 {
		if c.Secret, err = connect.LoadSecret(f.connect.SecretFile); err != nil {
			return c, err
		}
		if c.Secret.IsReadOnly() {
			return c, errors.New("the secret file holds a read-only credential; a job needs the full secret, in --secret-file or " + auth.Env)
		}
	} else if c.Dashboard != "" && f.cmd.Flags().Changed("ui") { // for the tokens that a scraper uses
		if c.Secret, err = f.connect.Secret(); err != nil {
			return c, err
		}
	}
	return c, c.Locate()
}

// ParseNodes reads the value of --nodes.
func ParseNodes(text string) (least, most int, err error) {
	low, high, ranged := strings.Cut(text, ":")
	least, err = strconv.Atoi(strings.TrimSpace(low))
	if most = least; err == nil && ranged {
		most, err = strconv.Atoi(strings.TrimSpace(high))
	}
	if err != nil || least < 1 || most < least {
		return 0, 0, fmt.Errorf("--nodes is %q; want a number of hosts, like 4, or a range, like 2:4", text)
	}
	return least, most, nil
}

var unfitForName = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// DefaultName returns the name of a job that is known by a path.
func DefaultName(out string) string {
	_, name := storage.Split(out)
	name = strings.Trim(unfitForName.ReplaceAllString(name, "-"), "._-")
	return cmp.Or(name[:min(len(name), 63)], "job")
}
