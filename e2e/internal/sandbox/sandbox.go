// Package sandbox runs a test binary in namespaces of its own, with the servers that
// .ci/install/launch unpacked. Whatever the tests start or configure ends with them, and they can
// reach no network but the ones they make.
package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waypost/waypost/internal/jobtest"
)

const insideEnv = "WAYPOST_TEST_SANDBOX"

// enter is process 1 of the sandbox. It stays, to reap orphans.
const enter = `set -e
servers=$1; shift
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /srv
mkdir /run/etc /run/etc-work /run/usr /run/usr-work /run/home
mount -t overlay overlay -o "lowerdir=$servers/debian:/usr,upperdir=/run/usr,workdir=/run/usr-work" /usr
mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work /etc
ip link set lo up
hostname sandbox
echo 127.0.0.1 localhost sandbox >/etc/hosts
: >/etc/resolv.conf
PATH=/usr/sbin:/usr/bin:$servers/kubernetes/bin HOME=/run/home TMPDIR=/srv GOTMPDIR= "$@"
exit`

type suite struct{ *testing.M }

// Main is a TestMain, like [jobtest.Main].
func Main(m *testing.M) { jobtest.Main(suite{m}) }

func (s suite) Run() int {
	if os.Getenv(insideEnv) != "" {
		return s.M.Run()
	}
	servers := cmp.Or(os.Getenv("WAYPOST_SERVERS"), filepath.Join(os.Getenv("HOME"), ".cache", "waypost-servers"))
	if _, err := os.Stat(filepath.Join(servers, "debian")); err != nil || os.Geteuid() != 0 {
		fmt.Fprintln(os.Stderr, "these tests need root, and .ci/install/launch to have run")
		return 1
	}
	cmd := exec.Command("setpriv", append([]string{"--pdeathsig=KILL",
		"unshare", "--mount", "--net", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child", "sh", "-c", enter, "sh", servers}, os.Args...)...)
	cmd.Env = []string{insideEnv + "=1", "PATH=/usr/sbin:/usr/bin"}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		return 1
	}
	return 0
}

// Dir returns a new folder that every user may write in.
func Dir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("/srv", "")
	if err = errors.Join(err, os.Chmod(dir, 0o777)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// Run runs a command, which must succeed, and returns its output without surrounding space.
func Run(t testing.TB, command ...string) string {
	t.Helper()
	output, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", command, err, output)
	}
	return strings.TrimSpace(string(output))
}

// Poll is [jobtest.Eventually] for a condition that is costly to check.
func Poll(t testing.TB, what string, met func() bool) {
	t.Helper()
	jobtest.Eventually(t, what, func() bool {
		if met() {
			return true
		}
		time.Sleep(100 * time.Millisecond)
		return false
	})
}

// Endless returns [jobtest.Tiny] without its number of steps, for a job file to give.
func Endless(out string, changes ...string) []string {
	args := jobtest.Tiny(out, changes...)
	i := slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "train.steps=") })
	return slices.Delete(args, i-1, i+1)
}
