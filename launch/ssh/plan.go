package ssh

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/launch"
	"github.com/waypost/waypost/launch/ssh/internal/remote"
	"github.com/waypost/waypost/storage"
)

const maxCoordinators = 5

// A plan is all that a launch decides before it changes a host.
type plan struct {
	*client
	job         *launch.Job
	binary      binary
	least, most int
	inputs      []string
	files       []launch.File

	// These are set by assign, for the hosts that take part.
	hosts        []Host
	orders       []remote.Order
	coordinators []string
}

func newPlan(job *launch.Job, options Options) (*plan, error) {
	options.Dir = strings.TrimPrefix(cmp.Or(options.Dir, DefaultDir), "~/")
	options.Port = cmp.Or(options.Port, agent.DefaultPort)
	c, err := newClient(options)
	if err != nil {
		return nil, err
	}
	p := &plan{client: c, job: job, inputs: job.Inputs()}
	switch p.least, p.most = job.Nodes(len(c.Hosts)); {
	case len(c.Hosts) < p.least || len(c.Hosts) > p.most:
		return nil, launch.Usagef("there are %d hosts, but the job has %s", len(c.Hosts), launch.NodesFlag(p.least, p.most))
	case c.Port < 1 || c.Port > 65535:
		return nil, launch.Usagef("--port is %d; want 1 to 65535", c.Port)
	case strings.HasPrefix(c.Dir, "-"):
		return nil, launch.Usagef("--dir %s must not start with a dash", c.Dir)
	case c.Chdir != "" && (len(job.Program) == 0 || len(job.Files) > 0):
		return nil, launch.Usagef("--chdir is for a `run` whose files are on the hosts already; it goes with neither train nor --file")
	}
	for _, word := range job.Program {
		if info, err := os.Stat(filepath.Join(job.Dir, word)); c.Chdir == "" && !filepath.IsAbs(word) && err == nil && info.Mode().IsRegular() {
			p.inputs = append(p.inputs, filepath.Join(job.Dir, word))
		}
	}
	if p.files, err = job.List(p.inputs); err != nil {
		return nil, err
	}
	p.binary, err = findBinary(c.Binary, c.Dir)
	return p, err
}

// countCoordinators returns how many hosts serve the job's coordinator. One is enough for a job that
// needs all its hosts. Any other gets a cluster, which can lose as many hosts as the job, up to two.
func (p *plan) countCoordinators() int {
	if len(p.job.Coordinator) > 0 || p.most == 1 {
		return 0
	}
	return min(2*(len(p.hosts)-p.least)+1, (len(p.hosts)-1)|1, maxCoordinators)
}

// assign gives each of the hosts its order, which lacks only the secret.
func (p *plan) assign(ctx context.Context, hosts []Host) error {
	p.hosts = hosts
	for _, host := range hosts[:p.countCoordinators()] {
		address, err := p.address(ctx, host)
		if err != nil {
			return err
		}
		if address = net.JoinHostPort(address, strconv.Itoa(p.Port)); slices.Contains(p.coordinators, address) {
			return launch.Usagef("two hosts have the address %s: give the ones that they know each other by, as HOST=ADDRESS", address)
		}
		p.coordinators = append(p.coordinators, address)
	}
	shared := remote.Order{
		Version: remote.Version, Job: p.job.Name, Timeout: p.Timeout, Reach: p.coordinators,
		Mirror: path.Join(p.jobDir(), "files"), Files: p.files, Log: os.DevNull,
	}
	shared.Dir = cmp.Or(strings.TrimPrefix(p.Chdir, "~/"), path.Join(shared.Mirror, p.job.Dir))
	if out := p.job.Out; out != "" && storage.IsLocal(out) && !filepath.IsAbs(out) {
		shared.Shared = p.job.Dir
	}
	flags := []string{launch.NodesFlag(p.least, p.most), "--secret-file=" + remote.SecretPath}
	if len(p.coordinators) == 1 {
		flags = append(flags, "--master="+p.coordinators[0])
	} else if len(p.coordinators) > 1 {
		shared.Cluster = p.coordinators
		flags = append(flags, "--coordinator="+strings.Join(p.coordinators, ","))
		if !slices.ContainsFunc(p.job.Flags, func(flag string) bool { return strings.HasPrefix(flag, "--coordinator-timeout") }) {
			flags = append(flags, "--coordinator-timeout="+p.Timeout.String()) // a node that is lost does not come back
		}
	}
	for rank, host := range hosts {
		order, own := shared, append(slices.Clone(flags), fmt.Sprint("--node-rank=", rank))
		if host.Address != "" {
			own = append(own, "--advertise="+host.Address)
		}
		if rank < len(p.coordinators) {
			order.Listen = p.coordinators[rank]
		}
		if p.Detach {
			order.Log = path.Join(p.jobDir(), fmt.Sprintf("host-%d.log", rank))
		}
		order.Command = p.job.AfterSetup("bash", append([]string{"waypost"}, p.job.Args(p.locate, own...)...))
		p.orders = append(p.orders, order)
	}
	return nil
}

func (p *plan) jobDir() string {
	// The name stays one element, even if it is "..".
	return path.Join(p.Dir, "jobs", strings.ReplaceAll(url.PathEscape(p.job.Name), "..", "%2E%2E"))
}

// locate returns the path of an input as seen from the agent, which runs in the mirror of the job's folder.
func (p *plan) locate(input string) string {
	if relative, err := filepath.Rel(p.job.Dir, input); err == nil && launch.Among(input, p.inputs) {
		return "./" + relative
	}
	return input
}

// address asks ssh, which connects to nothing for this, what a host's name stands for.
func (p *plan) address(ctx context.Context, host Host) (string, error) {
	if host.Address != "" {
		return host.Address, nil
	}
	settings, err := launch.Call(ctx, nil, slices.Concat([]string{"ssh"}, p.SSHArgs, []string{"-G", host.Name})...)
	for line := range strings.Lines(settings) {
		if name, ok := strings.CutPrefix(line, "hostname "); ok {
			return strings.TrimSpace(name), nil
		}
	}
	return "", cmp.Or(err, fmt.Errorf("ssh -G gives no host name for %s: write it as %[1]s=ADDRESS", host.Name))
}

// DryRun prints what Run would do if all hosts passed its checks. It connects to none.
func DryRun(ctx context.Context, job *launch.Job, options Options) error {
	p, err := newPlan(job, options)
	if err != nil {
		return err
	}
	secret, err := job.SecretPath()
	if err != nil {
		return err
	}
	if err := p.assign(ctx, p.Hosts); err != nil {
		return err
	}
	var text strings.Builder
	fmt.Fprintf(&text, "# Sent to each host over its last connection: the secret in %q", secret)
	for _, file := range p.files {
		fmt.Fprintf(&text, "\n#   %q to %q", file.Path, path.Join(p.orders[0].Mirror, file.Path))
	}
	for i, host := range p.hosts {
		order := p.orders[i]
		fmt.Fprintf(&text, "\n\n# %s: check it, copy the binary if it is absent, and connect", host.Name)
		fmt.Fprintf(&text, "\n%s", launch.Quote(p.command(host, probeScript, p.binary.remote)...))
		fmt.Fprintf(&text, "\n%s <%s", launch.Quote(p.command(host, installScript, p.binary.remote, fmt.Sprint(p.binary.size))...), launch.Quote(p.binary.local))
		fmt.Fprintf(&text, "\n%s", launch.Quote(p.command(host, serveScript, p.binary.remote)...))
		if order.Listen != "" && order.Cluster != nil {
			fmt.Fprintf(&text, "\n# That process serves a coordinator node at %s.", order.Listen)
		}
		fmt.Fprintf(&text, "\n# It runs, in %q:\n%s", order.Dir, launch.Quote(order.Command...))
	}
	return p.printf(p.Stdout, "%s", text.String())
}
