package ssh

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/waypost/waypost/launch"
)

const (
	// marker ends whatever the login shell's start-up files print.
	marker = "waypost-connected"
	// maxLogins keeps below the 10 that a jump host's sshd takes at once by default.
	maxLogins      = 8
	connectTimeout = 20 * time.Second
	keptLines      = 5
	maxLine        = 1 << 20
)

// A client runs the system's ssh.
type client struct {
	Options
	logins chan struct{}
	print  sync.Mutex
}

func newClient(options Options) (*client, error) {
	options.Timeout = cmp.Or(options.Timeout, DefaultTimeout)
	if len(options.Hosts) == 0 || options.Timeout < time.Second {
		return nil, launch.Usagef("a launch needs a host, and a --timeout of at least 1s")
	}
	return &client{Options: options, logins: make(chan struct{}, maxLogins)}, nil
}

// command returns the ssh command that runs a script for sh on a host. Of two values for an option
// ssh takes the first, so the user's arguments win.
func (c *client) command(host Host, script string, args ...string) []string {
	seconds := func(d time.Duration) int { return max(1, int(d.Seconds())) }
	return slices.Concat([]string{"ssh"}, c.SSHArgs, []string{
		"-T", "-oBatchMode=yes", "-oRemoteCommand=none", fmt.Sprint("-oConnectTimeout=", seconds(min(c.Timeout, connectTimeout))),
		fmt.Sprint("-oServerAliveInterval=", seconds(c.Timeout/4)), "-oServerAliveCountMax=3",
		host.Name, "exec " + launch.Quote(append([]string{"sh", "-c", "echo; echo " + marker + "; " + script, "sh"}, args...)...),
	})
}

// A conn is a script that runs on a host.
type conn struct {
	stdin   *os.File
	stdout  *os.File
	output  *bufio.Reader
	timeout time.Duration
	cmd     *exec.Cmd
	done    chan struct{}
	errors  []string // ssh's last lines of standard error, once done is closed
}

// dial starts a command from [client.command], and returns once the script runs. It passes each
// line of standard error to onError, if that is not nil.
func (c *client) dial(ctx context.Context, command []string, onError func(string)) (*conn, error) {
	select {
	case c.logins <- struct{}{}:
		defer func() { <-c.logins }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	remoteIn, stdin, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer remoteIn.Close()
	stdout, remoteOut, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, stdin.Close())
	}
	stderr, remoteErr := io.Pipe()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = remoteIn, remoteOut, remoteErr, time.Second
	// Ctrl-C must reach the launcher alone, and nothing may ask at the terminal.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = cmd.Start()
	if remoteOut.Close(); err != nil {
		return nil, errors.Join(err, stdin.Close(), stdout.Close())
	}
	k := &conn{stdin: stdin, stdout: stdout, output: bufio.NewReader(stdout), timeout: c.Timeout, cmd: cmd, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the outcome is in ProcessState
		remoteErr.Close()
	}()
	go func() {
		defer close(k.done)
		eachLine(stderr, func(line string) {
			k.errors = append(k.errors[max(0, len(k.errors)-keptLines+1):], line)
			if onError != nil {
				onError(line)
			}
		})
	}()
	// ssh's own error for a silent host says more, so it gets to come first.
	_ = stdout.SetReadDeadline(time.Now().Add(c.Timeout + connectTimeout))
	for {
		if line, _, err := k.output.ReadLine(); err != nil {
			return nil, explainLogin(k.fail(err), k.errors)
		} else if string(line) == marker {
			return k, stdout.SetReadDeadline(time.Time{})
		}
	}
}

func eachLine(r io.Reader, use func(string)) {
	var line []byte
	for lines := bufio.NewReader(r); ; {
		part, more, err := lines.ReadLine()
		if line = append(line, part...); err != nil && len(line) == 0 {
			return
		}
		if !more || len(line) >= maxLine {
			use(string(line))
			line = line[:0]
		}
	}
}

// Write fails if the host takes nothing for too long.
func (k *conn) Write(p []byte) (int, error) {
	_ = k.stdin.SetWriteDeadline(time.Now().Add(k.timeout)) // fails only once closed, as the write will
	return k.stdin.Write(p)
}

// close ends the script's input, waits for its end for at most patience, and returns its exit code.
func (k *conn) close(patience time.Duration) int {
	k.stdin.Close()
	select {
	case <-k.done:
	case <-time.After(patience):
		_ = k.cmd.Process.Kill() // it may have just ended
		<-k.done
	}
	k.stdout.Close()
	return k.cmd.ProcessState.ExitCode()
}

// finish closes a script that should end by itself and succeed.
func (k *conn) finish() error {
	if k.close(k.timeout) != 0 {
		return k.fail(nil)
	}
	return nil
}

// fail closes a connection after an error in using it, and says what went wrong.
func (k *conn) fail(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		k.close(0)
		return fmt.Errorf("no answer for %v", k.timeout)
	}
	k.close(k.timeout)
	if len(k.errors) == 0 {
		return fmt.Errorf("the connection ended (ssh: %v)", k.cmd.ProcessState)
	}
	return errors.New(strings.Join(k.errors, "; "))
}

// loginFailures maps what ssh prints to a cause and a mend.
var loginFailures = []struct {
	signs       []string
	cause, mend string
}{
	{[]string{"Permission denied (", "Too many authentication failures"}, "it refused your key",
		"add the key with ssh-copy-id, or unlock it with ssh-add"},
	{[]string{"has changed and you have requested"}, "its host key has changed",
		"if you know why, remove the old key with ssh-keygen -R"},
	{[]string{"Host key verification failed"}, "its host key is unknown or has changed",
		"log in once with ssh to check it, or pass --ssh-arg=-oStrictHostKeyChecking=accept-new"},
	{[]string{"Could not resolve hostname"}, "its name is unknown", "check the spelling and your ssh configuration"},
	{[]string{"Connection refused", "timed out", "No route to host", "is unreachable", "no answer for"}, "it is unreachable",
		"check that it is up, and that sshd listens there"},
}

func explainLogin(err error, lines []string) error {
	for _, failure := range loginFailures {
		for _, line := range append(slices.Clone(lines), err.Error()) {
			if slices.ContainsFunc(failure.signs, func(sign string) bool { return strings.Contains(line, sign) }) {
				return fmt.Errorf("%s (%s): %s", failure.cause, line, failure.mend)
			}
		}
	}
	return fmt.Errorf("ssh failed: %w", err)
}

// each runs do for all hosts at once, and returns their errors.
func each(hosts int, do func(i int) error) []error {
	errs := make([]error, hosts)
	var all sync.WaitGroup
	for i := range errs {
		all.Go(func() { errs[i] = do(i) })
	}
	all.Wait()
	return errs
}

// failures lists the hosts that have an error, or is nil.
func failures(hosts []Host, errs []error) error {
	var lines []string
	for i, err := range errs {
		if err != nil {
			lines = append(lines, fmt.Sprintf("\n  %s: %v", hosts[i].Name, err))
		}
	}
	if lines == nil {
		return nil
	}
	return fmt.Errorf("%d of %d hosts failed:%s", len(lines), len(hosts), strings.Join(lines, ""))
}

func (c *client) printf(w io.Writer, format string, args ...any) error {
	c.print.Lock()
	defer c.print.Unlock()
	_, err := fmt.Fprintf(w, format+"\n", args...)
	return err
}

// notef tells the user something of the launch itself.
func (c *client) notef(format string, args ...any) {
	_ = c.printf(c.Stderr, "waypost: "+format, args...)
}
