package ssh

import (
	"context"
	"time"

	"github.com/waypost/waypost/launch"
)

// execScript runs $1 in the user's shell. If its input ends first, the connection has, and it ends
// the command's process group.
const execScript = `exec 3<&0; { read -r line <&3; kill 0; } >/dev/null 2>&1 & ` +
	`"${SHELL:-sh}" -c "$1" </dev/null 3<&-; code=$?; kill $!; exit $code`

// A Result is how a command ended on a host.
type Result struct {
	Host string `json:"host"`
	// Code is the command's exit code, or -1 if there is an Error.
	Code    int     `json:"code"`
	Error   string  `json:"error,omitempty"`
	Seconds float64 `json:"seconds"`
}

// Exec runs a shell command on all hosts at once, printing its lines. It runs for as long as the
// command does and its host answers. The end of ctx ends the command.
func Exec(ctx context.Context, command string, options Options) ([]Result, error) {
	c, err := newClient(options)
	if err != nil {
		return nil, err
	}
	results := make([]Result, len(c.Hosts))
	each(len(c.Hosts), func(i int) error {
		start := time.Now()
		code, err := c.exec(ctx, c.Hosts[i], command)
		results[i] = Result{Host: c.Hosts[i].Name, Code: code, Seconds: time.Since(start).Seconds()}
		if err != nil {
			results[i].Code, results[i].Error = -1, err.Error()
		}
		return nil
	})
	return results, nil
}

func (c *client) exec(ctx context.Context, host Host, command string) (int, error) {
	k, err := c.dial(ctx, c.command(host, execScript, command), func(line string) { _ = c.printf(c.Stderr, "[%s] %s", host.Name, line) })
	if err != nil {
		return 0, err
	}
	eachLine(k.output, func(line string) { _ = c.printf(c.Stdout, "[%s] %s", host.Name, line) })
	<-k.done
	code := k.close(0)
	switch {
	case code < 0 && ctx.Err() != nil:
		return 0, context.Cause(ctx)
	case code < 0 || code == 255: // ssh's own failure
		return 0, k.fail(nil)
	}
	return code, nil
}

// DryExec prints the commands that Exec would run.
func DryExec(command string, options Options) error {
	c, err := newClient(options)
	for i := 0; err == nil && i < len(c.Hosts); i++ {
		err = c.printf(c.Stdout, "%s", launch.Quote(c.command(c.Hosts[i], execScript, command)...))
	}
	return err
}
