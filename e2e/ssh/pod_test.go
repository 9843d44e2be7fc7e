//go:build ssh

// Package ssh_test runs `waypost launch ssh` against OpenSSH servers in network namespaces.
package ssh_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/waypost/waypost/e2e/internal/sandbox"
	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/internal/netnstest"
)

func TestMain(m *testing.M) { sandbox.Main(m) }

var users sync.Once

// A pod is a laptop and hosts named a, b, c and so on. Each host has a home of its own and sees
// shared, but not the laptop's project.
type pod struct {
	t                    *testing.T
	laptop               *netnstest.Host
	hosts                []*netnstest.Host
	dir, project, shared string
}

// newPod starts sshd on each host, under that host's wrapper command if it has one.
func newPod(t *testing.T, n int, wrappers map[int]string) *pod {
	t.Parallel()
	users.Do(func() {
		sandbox.Run(t, "sh", "-c", `mkdir /run/sshd; sed -i /^sshd:/d /etc/passwd
			echo 'sshd:*:61001:65534::/run/sshd:/usr/sbin/nologin' >>/etc/passwd
			echo 'trainer:*:61000:65534::/home:/bin/bash' >>/etc/passwd`)
	})
	all := netnstest.Hosts(t, n+1)
	p := &pod{t: t, laptop: all[n], hosts: all[:n], dir: sandbox.Dir(t), project: sandbox.Dir(t), shared: sandbox.Dir(t)}
	for _, key := range []string{"user", "stranger", "host"} {
		sandbox.Run(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", p.path(key))
	}
	config, known := "", ""
	for i, host := range p.hosts {
		name := p.name(i)
		config += fmt.Sprintf("Host %s\n  HostName %s\n", name, host.IP)
		known += host.IP + " " + sandbox.Run(t, "cat", p.path("host.pub")) + "\n"
		jobtest.Write(t, p.path(name, ".bashrc"), "echo Welcome; printf 'no line break'\n")
		jobtest.Write(t, p.path(name, "authorized"), sandbox.Run(t, "cat", p.path("user.pub")))
		sandbox.Run(t, "chown", "-R", "trainer", p.path(name))
		server := jobtest.StartCommand(t, host.Command("unshare", "--uts", "sh", "-c", fmt.Sprintf(
			"hostname %s && mount --bind %s /home && mount -t tmpfs tmpfs %s && exec %s /usr/sbin/sshd -D -e -f /dev/null -h %s "+
				"-oPidFile=none -oStrictModes=no -oAuthorizedKeysFile=authorized -oSetEnv=GORACE=atexit_sleep_ms=0",
			name, p.path(name), p.project, wrappers[i], p.path("host"))))
		t.Cleanup(host.Kill) // first, since sessions on a dead link hold the server's output open
		jobtest.Eventually(t, "sshd listens", func() bool { return strings.Contains(server.Stderr(), "Server listening") })
	}
	jobtest.Write(t, p.path("known"), known)
	jobtest.Write(t, p.path("config"), fmt.Sprintf("%sHost *\n  User trainer\n  IdentityFile %s\n  UserKnownHostsFile %s\n  KexAlgorithms curve25519-sha256\n",
		config, p.path("user"), p.path("known")))
	return p
}

func (p *pod) name(i int) string { return string(rune('a' + i)) }

func (p *pod) path(names ...string) string { return filepath.Join(p.dir, filepath.Join(names...)) }

func (p *pod) out() string { return filepath.Join(p.shared, "run") }

func (p *pod) secretFile() string { return p.path("laptop", ".waypost", "secrets", "run.secret") }

// waypost starts a command on the laptop, in the project.
func (p *pod) waypost(args ...string) *jobtest.Job {
	cmd := p.laptop.Command(append([]string{"waypost"}, args...)...)
	cmd.Dir, cmd.Env = p.project, append(os.Environ(), "HOME="+p.path("laptop"))
	return jobtest.StartCommand(p.t, cmd)
}

// launch starts `waypost launch ssh` with flags apart by spaces, and a job.
func (p *pod) launch(flags string, job ...string) *jobtest.Job {
	return p.waypost(slices.Concat([]string{"launch", "ssh", "--ssh-arg=-F" + p.path("config")}, strings.Fields(flags), []string{"--"}, job)...)
}

// running returns the command lines on the hosts, other than sshd's.
func (p *pod) running(hosts ...*netnstest.Host) []string {
	var lines []string
	for _, host := range hosts {
		for _, pid := range host.PIDs() {
			if line, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/cmdline")); len(line) > 0 && !strings.Contains(string(line), "sshd") {
				lines = append(lines, string(line))
			}
		}
	}
	return lines
}

func (p *pod) awaitIdle(hosts ...*netnstest.Host) {
	p.t.Helper()
	jobtest.Eventually(p.t, "nothing runs on the hosts", func() bool { return p.running(hosts...) == nil })
}
