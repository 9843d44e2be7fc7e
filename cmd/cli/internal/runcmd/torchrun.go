package runcmd

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// renamed are torchrun's names for flags that waypost has too.
var renamed = map[string]string{
	"nproc-per-node": "workers", "nnodes": "nodes", "master-addr": "master", "rdzv-id": "job", "local-addr": "advertise",
}

// ignored are torchrun's flags that tune only its own machinery.
var ignored = []string{"monitor-interval", "start-method", "event-log-handler"}

const oneStream = "every worker's lines appear on standard output as [RANK] text; redirect or filter that, or use --json"

// refused are torchrun's flags that have no counterpart, and what to do instead.
var refused = map[string]string{
	"log-dir": oneStream, "redirects": oneStream, "logs-specs": oneStream, "local-ranks-filter": oneStream,
	"duplicate-stdout-filters": oneStream, "duplicate-stderr-filters": oneStream,
	"rdzv-conf":          "use --start-timeout for the wait for other hosts, and --heartbeat for a silent one",
	"shutdown-timeout":   "use --grace",
	"signals-to-handle":  "SIGTERM, SIGINT and SIGUSR1 are notices, and --notice adds other sources",
	"numa-binding":       "start the script through a wrapper that calls numactl for its LOCAL_RANK",
	"virtual-local-rank": "start the script through a wrapper that sets CUDA_VISIBLE_DEVICES from its LOCAL_RANK",
}

// torchrunFlags are those of torchrun's flags that become others.
type torchrunFlags struct {
	flags                        *pflag.FlagSet
	standalone, module, noPython bool
	endpoint, backend, role      string
}

func addTorchrunFlags(flags *pflag.FlagSet) *torchrunFlags {
	t, hidden := &torchrunFlags{flags: flags}, pflag.NewFlagSet("torchrun", pflag.ContinueOnError)
	hidden.BoolVar(&t.standalone, "standalone", false, "")
	hidden.BoolVarP(&t.module, "module", "m", false, "")
	hidden.BoolVar(&t.noPython, "no-python", false, "")
	hidden.StringVar(&t.endpoint, "rdzv-endpoint", "", "")
	hidden.StringVar(&t.backend, "rdzv-backend", "static", "")
	hidden.StringVar(&t.role, "role", "default", "")
	hidden.StringP("tee", "t", "", "") // output is always shown
	hidden.StringP("redirects", "r", "", "")
	for _, name := range []string{"run-path", "virtual-local-rank"} {
		hidden.Bool(name, false, "")
	}
	for _, name := range slices.AppendSeq(slices.Clone(ignored), maps.Keys(refused)) {
		if hidden.Lookup(name) == nil {
			hidden.String(name, "", "")
		}
	}
	hidden.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	flags.AddFlagSet(hidden)
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		name = strings.ReplaceAll(name, "_", "-")
		return pflag.NormalizedName(cmp.Or(renamed[name], name))
	})
	return t
}

// translate sets waypost's flags from torchrun's, and returns the command to run.
func (t *torchrunFlags) translate(command []string) ([]string, error) {
	if err := t.readEnvironment(); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(refused)) {
		if t.flags.Changed(name) {
			return nil, fmt.Errorf("waypost has no --%s: %s", name, refused[name])
		}
	}
	nodes := t.flags.Lookup("nodes").Value.String()
	alone := nodes == "1" || nodes == "1:1"
	switch {
	case t.standalone && !alone:
		return nil, fmt.Errorf("--standalone is for one host, and --nnodes is %s", nodes)
	case t.standalone, alone: // there is no host to meet
	case t.backend != "static" && t.backend != "c10d":
		return nil, fmt.Errorf("waypost has no --rdzv-backend %s: for a meeting place that outlives the first host, "+
			"run `waypost coordinator` and pass --coordinator", t.backend)
	case t.endpoint != "":
		_ = t.flags.Set("master", t.endpoint) // any string will do
	}
	switch {
	case t.module:
		return slices.Concat([]string{python(nil), "-m"}, command), nil
	case strings.HasSuffix(command[0], ".py") && !t.noPython:
		if _, err := os.Stat(command[0]); err == nil {
			return slices.Concat([]string{python(nil)}, command), nil
		}
	}
	return command, nil
}

// readEnvironment takes flags from PET_ variables, through which Kubeflow and others configure torchrun.
func (t *torchrunFlags) readEnvironment() error {
	for _, name := range []string{
		"nproc_per_node", "nnodes", "node_rank", "master_addr", "master_port", "rdzv_endpoint", "rdzv_backend", "rdzv_id", "max_restarts",
	} {
		variable := "PET_" + strings.ToUpper(name)
		if value := os.Getenv(variable); value != "" && !t.flags.Changed(name) {
			if err := t.flags.Set(name, value); err != nil {
				return fmt.Errorf("%s: %w", variable, err)
			}
		}
	}
	return nil
}

// meetingPlace moves the agents' meeting at master to the port after the workers', unless the user has named its port.
func (t *torchrunFlags) meetingPlace(master string, workersPort int) string {
	if _, _, err := net.SplitHostPort(t.flags.Lookup("master").Value.String()); err == nil || workersPort == 0 || master == "" {
		return master
	}
	host, _, _ := net.SplitHostPort(master)
	return net.JoinHostPort(host, strconv.Itoa(workersPort+1))
}
