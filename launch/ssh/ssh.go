// Package ssh runs a job on a list of hosts through the system's ssh, with the user's configuration
// and host keys. The hosts need only sshd and a shell: they are sent the binary, the job's files and
// its secret.
package ssh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/waypost/waypost/internal/exitcode"
	"github.com/waypost/waypost/launch"
	"github.com/waypost/waypost/launch/ssh/internal/remote"
)

// Defaults of Options.
const (
	DefaultDir     = ".waypost"
	DefaultTimeout = time.Minute
)

// HostCommand is the argument, after "launch", with which the binary is started on each host. It
// must then call ServeHost.
const HostCommand = "ssh-host"

// ServeHost is the life of the process that stands for the launcher on a host.
func ServeHost() error { return remote.Serve(os.Stdin, os.Stdout) }

// Options say where and how to launch. Hosts, Stdout and Stderr are required.
type Options struct {
	Hosts   []Host
	SSHArgs []string
	// Timeout is how long a host or the launcher may be silent before it counts as lost.
	Timeout time.Duration
	// Stdout and Stderr get the hosts' lines, each with its host's name.
	Stdout, Stderr io.Writer
	// JSON puts the name into lines that are JSON objects, as "host", and not before them.
	JSON bool

	// Binary is the build of waypost for the hosts. The default is this program.
	Binary string
	// Dir is the launcher's folder on each host, relative to the home.
	Dir string
	// Chdir is a folder on the hosts for a Program to run in, in place of a copy of the job's files.
	Chdir string
	// Port is the coordinator's.
	Port int
	// Detach returns once the job has started, and leaves it running.
	Detach bool
	// Signals preempt the job. A second os.Interrupt kills it.
	Signals <-chan os.Signal
}

var errInterrupted = errors.New("interrupted before the job began")

// Run checks the hosts, runs the job on them and returns its exit code, which comes with an error
// if the hosts' own output does not explain it. The end of ctx cuts the connections, upon which
// each host saves and stops by itself.
func Run(ctx context.Context, job *launch.Job, options Options) (int, error) {
	p, err := newPlan(job, options)
	if err != nil {
		return exitcode.Failed, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var sessions []*session
	prepared := make(chan struct{})
	go func() {
		defer close(prepared)
		sessions, err = p.prepare(ctx)
	}()
	select {
	case <-prepared:
	case <-p.Signals:
		cancel(errInterrupted)
		<-prepared
	}
	patience := p.Timeout
	defer func() {
		each(len(sessions), func(i int) error {
			if sessions[i] != nil {
				sessions[i].close(patience)
			}
			return nil
		})
	}()
	if errors.Is(context.Cause(ctx), errInterrupted) {
		return exitcode.Preempted, errInterrupted
	} else if err != nil {
		return exitcode.Failed, err
	}
	f := &follower{plan: p, sessions: sessions, states: make([]state, len(sessions))}
	if f.follow(); f.detached() {
		patience = 0
		return exitcode.Done, f.describeDetached()
	}
	return f.outcome()
}

// prepare brings the hosts to the point of starting their agents. Each stage ends on all hosts
// before the next begins, so a job that is already running is found before its files are touched.
func (p *plan) prepare(ctx context.Context) ([]*session, error) {
	if _, err := exec.LookPath("ssh"); err != nil {
		return nil, errors.New("ssh is not on the PATH: install an OpenSSH client")
	}
	secret, err := p.job.Secret()
	if err != nil {
		return nil, err
	}
	present := make([]bool, len(p.Hosts))
	errs := each(len(p.Hosts), func(i int) (err error) {
		present[i], err = p.probe(ctx, p.Hosts[i], p.binary)
		return err
	})
	var hosts []Host
	var installed []bool
	for i, host := range p.Hosts {
		if errs[i] == nil {
			hosts, installed = append(hosts, host), append(installed, present[i])
		}
	}
	if err := failures(p.Hosts, errs); len(hosts) < p.least {
		return nil, fmt.Errorf("nothing was started; %w", err)
	} else if err != nil {
		p.notef("going on with the other hosts; %v", err)
	}
	if err := p.assign(ctx, hosts); err != nil {
		return nil, err
	}
	if len(p.coordinators) == 1 && len(hosts) > p.least {
		p.notef("the coordinator runs on %s, so the job cannot lose that host; three hosts or --coordinator would lift that", hosts[0].Name)
	}

	sessions := make([]*session, len(hosts))
	err = failures(hosts, each(len(hosts), func(i int) (err error) {
		if !installed[i] {
			if err := p.install(ctx, hosts[i], p.binary); err != nil {
				return err
			}
		}
		p.orders[i].Secret = secret.Bytes()
		sessions[i], err = p.open(ctx, hosts[i], &p.orders[i])
		return err
	}))
	if err == nil {
		err = failures(hosts, each(len(hosts), func(i int) error { return sessions[i].supply(p.files) }))
	}
	if err != nil {
		err = fmt.Errorf("nothing was started; %w", err)
	}
	return sessions, err
}
