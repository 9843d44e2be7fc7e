package preemption

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// DefaultGrace is how long a host is taken to live after a notice that carries no deadline.
const DefaultGrace = 30 * time.Second

// SourceHelp describes the values that Parse takes, for a flag's help.
const SourceHelp = "gce, ec2, file=PATH or time-limit=DURATION|TIME"

// Notice says that this host is about to be taken away.
type Notice struct {
	Source   string
	Deadline time.Time // when the host will be gone; zero if unknown
}

// Source is somewhere that notices come from.
type Source struct {
	Name string
	// Warning is the time from a notice to its deadline. A save that takes longer will be lost.
	Warning time.Duration
	// Wait blocks until there is a notice. After an error it is called again.
	Wait func(ctx context.Context) (Notice, error)
}

// Watch delivers the first notice of each source, until ctx ends. A source that fails is tried again
// each second; warn hears of the first failure of each, and may be called from several goroutines.
func Watch(ctx context.Context, warn func(error), sources ...Source) <-chan Notice {
	notices := make(chan Notice, len(sources))
	for _, source := range sources {
		go func() {
			for warned := false; ; warned = true {
				notice, err := source.Wait(ctx)
				if err == nil {
					notices <- notice
					return
				}
				if !warned && ctx.Err() == nil {
					warn(fmt.Errorf("watch %s for notices: %w", source.Name, err))
				}
				if sleep(ctx, time.Second) != nil {
					return
				}
			}
		}()
	}
	return notices
}

// Parse returns the source that a flag's value names: see SourceHelp. gce=URL and ec2=URL name another
// metadata server. TIME is in RFC 3339, or seconds since 1970. grace is the warning that a file or a
// time limit gives.
func Parse(value string, grace time.Duration) (Source, error) {
	kind, argument, given := strings.Cut(value, "=")
	switch {
	case kind == "gce" && !given:
		return GCE(gceServer), nil
	case kind == "ec2" && !given:
		return EC2(ec2Server), nil
	case kind == "gce" && isHTTP(argument):
		return GCE(argument), nil
	case kind == "ec2" && isHTTP(argument):
		return EC2(argument), nil
	case kind == "file" && argument != "":
		return File(argument, grace), nil
	case kind == "time-limit":
		limit, ok := parseDeadline(argument, time.Now())
		if !ok {
			return Source{}, fmt.Errorf("time limit %q: want a duration such as 4h, an RFC 3339 time, or seconds since 1970", argument)
		}
		if time.Until(limit) <= grace {
			return Source{}, fmt.Errorf("time limit %q leaves no time to work: its notice comes %v ahead, so raise the limit or shorten the grace period", argument, grace)
		}
		return TimeLimit(limit, grace), nil
	}
	return Source{}, fmt.Errorf("unknown notice source %q: want %s", value, SourceHelp)
}

// Signals takes over SIGTERM, SIGINT and SIGUSR1 from now until ctx ends.
func Signals(ctx context.Context, grace time.Duration) Source {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1)
	context.AfterFunc(ctx, func() { signal.Stop(signals) })
	return Source{"signals", grace, func(ctx context.Context) (Notice, error) {
		select {
		case s := <-signals:
			return Notice{unix.SignalName(s.(syscall.Signal)), time.Now().Add(grace)}, nil
		case <-ctx.Done():
			return Notice{}, ctx.Err()
		}
	}}
}

// TimeLimit raises a notice grace before limit.
func TimeLimit(limit time.Time, grace time.Duration) Source {
	return Source{"time limit", grace, func(ctx context.Context) (Notice, error) {
		return Notice{"time limit", limit}, sleep(ctx, time.Until(limit)-grace)
	}}
}

// File raises a notice once path exists. The file may hold the deadline, as a duration or a time.
func File(path string, grace time.Duration) Source {
	name := "file " + path
	return Source{name, grace, func(ctx context.Context) (Notice, error) {
		for {
			file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
			if err == nil {
				defer file.Close()
				text, _ := io.ReadAll(io.LimitReader(file, 256)) // whatever it holds, it is a notice
				deadline, ok := parseDeadline(string(text), time.Now())
				if !ok {
					deadline = time.Now().Add(grace)
				}
				return Notice{name, deadline}, nil
			}
			if errors.Is(err, fs.ErrNotExist) {
				err = sleep(ctx, 100*time.Millisecond)
			}
			if err != nil {
				return Notice{}, err
			}
		}
	}}
}

func parseDeadline(text string, now time.Time) (time.Time, bool) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	if d, err := time.ParseDuration(text); err == nil {
		return now.Add(d), true
	}
	// A small number is more likely a duration that lacks its unit than a time before 2001.
	if seconds, err := strconv.ParseInt(text, 10, 36); err == nil && seconds >= 1e9 {
		return time.Unix(seconds, 0), true
	}
	t, err := time.Parse(time.RFC3339, text)
	return t, err == nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
