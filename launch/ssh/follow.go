package ssh

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/waypost/waypost/internal/exitcode"
	"github.com/waypost/waypost/launch"
	"github.com/waypost/waypost/launch/ssh/internal/remote"
)

// lost is the code of an agent whose end was not seen.
const lost = -1

// A state is what the launcher knows of a host.
type state struct {
	started  bool // its agent has joined the job
	detached bool
	ended    bool
	code     int
	closed   bool
}

// A follower watches a job from its start to its end, or until it is detached.
type follower struct {
	*plan
	sessions []*session
	states   []state
	last     int // the code of the agent that exited last

	stopping, killed, leaving bool
}

type message struct {
	host int
	remote.Report
	err error
}

func (f *follower) count(match func(state) bool) (n int) {
	for _, s := range f.states {
		if match(s) {
			n++
		}
	}
	return n
}

func isRunning(s state) bool { return !s.ended }

// tell does not wait, since a lost host would hold up the others.
func (f *follower) tell(step remote.Step) {
	for _, s := range f.sessions {
		go s.send(remote.Request{Step: step})
	}
}

func (f *follower) stop() {
	if !f.stopping {
		f.stopping = true
		f.tell(remote.Stop)
	}
}

func (f *follower) follow() {
	messages, done := make(chan message), make(chan struct{})
	defer close(done)
	for i, s := range f.sessions {
		s.send(remote.Request{Step: remote.Start})
		go func() {
			for m := (message{host: i}); m.err == nil; {
				m.Report, m.err = s.next()
				select {
				case messages <- m:
				case <-done:
				}
			}
		}()
	}
	for interrupted := false; f.count(isRunning) > 0 && !f.detached(); {
		select {
		case m := <-messages:
			f.handle(m)
		case signal := <-f.Signals:
			if signal == os.Interrupt && interrupted {
				f.killed = true
				f.tell(remote.Kill)
			} else if signal == os.Interrupt {
				interrupted = true
				f.notef("saving and stopping; a second Ctrl-C kills the job")
			}
			f.stop()
		}
		// Nothing replaces a host, so the others need not wait for that.
		if f.count(isRunning) < f.least || f.count(func(s state) bool { return s.ended && s.code == exitcode.Done }) > 0 {
			f.stop()
		}
		if f.Detach && !f.stopping && !f.leaving && f.count(func(s state) bool { return !s.started && !s.ended }) == 0 {
			f.leaving = true
			f.tell(remote.Detach)
		}
	}
}

func (f *follower) handle(m message) {
	name, s := f.hosts[m.host].Name, &f.states[m.host]
	switch {
	case m.err != nil:
		if s.closed = true; !s.ended {
			s.ended, s.code = true, lost
			f.notef("lost %s: %v", name, m.err)
		}
	case m.Kind == remote.Stdout:
		s.started = s.started || isStart(m.Text)
		if errors.Is(f.printf(f.Stdout, "%s", f.label(name, m.Text)), syscall.EPIPE) {
			f.stop()
		}
	case m.Kind == remote.Stderr:
		_ = f.printf(f.Stderr, "[%s] %s", name, m.Text)
	case m.Kind == remote.Ready:
		s.detached = true
	case m.Kind == remote.Exited:
		if s.ended, s.code, f.last = true, m.Code, m.Code; m.Code > 128 && !f.killed {
			f.notef("the agent on %s was killed by %s", name, unix.SignalName(syscall.Signal(m.Code-128)))
		}
	}
}

// isStart recognises the start event, as JSON or as text, among what a set-up may print.
func isStart(line string) bool {
	return strings.HasPrefix(line, `{"event":"start"`) || strings.HasPrefix(line, "job ") && strings.Contains(line, " starts")
}

func (f *follower) label(host, line string) string {
	if !f.JSON {
		return "[" + host + "] " + line
	}
	name, _ := json.Marshal(host) // a string always can be
	if rest, ok := strings.CutPrefix(line, `{"event":`); ok && strings.HasSuffix(rest, "}") {
		return fmt.Sprintf(`%s,"host":%s}`, line[:len(line)-1], name)
	}
	text, _ := json.Marshal(line)
	return fmt.Sprintf(`{"event":"output","text":%s,"host":%s}`, text, name)
}

// detached reports whether the job is running, and every host that it needs has agreed to carry on alone.
func (f *follower) detached() bool {
	return f.leaving && !f.stopping && f.count(func(s state) bool { return !s.detached && !s.closed }) == 0
}

func (f *follower) describeDetached() error {
	text := fmt.Sprintf("job %s runs on, detached. To watch or stop it:", f.job.Name)
	if addresses := slices.Concat(f.job.Coordinator, f.coordinators); len(addresses) > 0 {
		secret, err := f.job.SecretPath()
		if err != nil {
			return err
		}
		text += "\n  waypost job status|logs|preempt|cancel " +
			launch.Quote("--job="+f.job.Name, "--coordinator="+strings.Join(addresses, ","), "--secret-file="+secret)
	}
	onHost := func(command ...string) string {
		return "\n  " + launch.Quote(slices.Concat([]string{"ssh"}, f.SSHArgs, []string{f.hosts[0].Name, launch.Quote(command...)})...)
	}
	if len(f.coordinators) <= 1 && len(f.job.Coordinator) == 0 {
		text += onHost(f.binary.remote, "job", "preempt", "--job="+f.job.Name)
	}
	f.notef("%s%s", text, onHost("tail", "-f", f.orders[0].Log))
	return nil
}

// outcome returns the job's exit code. Hosts that it could do without do not count.
func (f *follower) outcome() (int, error) {
	with := func(code int) int { return f.count(func(s state) bool { return s.code == code }) }
	var gone []string
	for i, s := range f.states {
		if s.code == lost || s.code > 128 {
			gone = append(gone, f.hosts[i].Name)
		}
	}
	switch {
	case with(exitcode.Done) > 0:
		return exitcode.Done, nil
	case with(exitcode.Usage) > 0 && with(exitcode.Preempted) < f.least:
		return exitcode.Usage, nil
	case f.last == exitcode.Preempted && with(exitcode.Preempted) >= f.least:
		return exitcode.Preempted, nil
	case f.killed:
		return exitcode.Failed, errors.New("the job was killed; the same command resumes it from its last checkpoint")
	case gone != nil:
		return exitcode.Failed, fmt.Errorf("the job ended after losing %s; the same command resumes it from its last checkpoint", strings.Join(gone, ", "))
	}
	return exitcode.Failed, nil
}
