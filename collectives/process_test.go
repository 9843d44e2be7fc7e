package collectives_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/waypost/waypost/collectives"
)

const workerEnv = "COLLECTIVES_TEST_WORKER"

func TestMain(m *testing.M) {
	if os.Getenv(workerEnv) == "" {
		os.Exit(m.Run())
	}
	work()
}

// orders tell a worker process which ranks to run. Descriptor 3 is its segment, and the ranks'
// listeners follow.
type orders struct {
	Configs []collectives.Config
	Act     string
}

// A report is one line from a worker: that a rank is ready, and later how its act ended.
type report struct {
	Text    string
	Failure *collectives.Error
}

func (r report) Error() string { return r.Text }
func (r report) Unwrap() error {
	if r.Failure == nil {
		return nil
	}
	return r.Failure
}

// acts are what a rank does after a first barrier, once the test lets it.
var acts = map[string]func(c *collectives.Comm, buf []float32) error{
	"sum": func(c *collectives.Comm, buf []float32) error {
		return collectives.AllReduce(c.World(), buf, collectives.Sum)
	},
	"max": func(c *collectives.Comm, buf []float32) error {
		return collectives.AllReduce(c.World(), buf, collectives.Max)
	},
	"gather": func(c *collectives.Comm, buf []float32) error { return collectives.AllGather(c.World(), buf) },
	"short": func(c *collectives.Comm, buf []float32) error {
		return collectives.AllReduce(c.World(), buf[1:], collectives.Sum)
	},
	"int32": func(c *collectives.Comm, buf []float32) error {
		return collectives.AllReduce(c.World(), must(collectives.Alloc[int32](c, len(buf))), collectives.Sum)
	},
	"heap": func(c *collectives.Comm, buf []float32) error {
		return collectives.AllReduce(c.World(), make([]float32, len(buf)), collectives.Sum)
	},
	"close": func(c *collectives.Comm, _ []float32) error { return c.Close() },
	"hang":  func(*collectives.Comm, []float32) error { time.Sleep(time.Hour); return nil },
	"few":   func(c *collectives.Comm, buf []float32) error { return sums(c.World(), buf, 20) },
	"loop":  func(c *collectives.Comm, buf []float32) error { return sums(c.World(), buf, 1<<40) },
}

// sums fails at any wrong result.
func sums(g *collectives.Group, buf []float32, count int) error {
	for n := range count {
		for i := range buf {
			buf[i] = float32(n%100 + g.Rank())
		}
		if err := collectives.AllReduce(g, buf, collectives.Sum); err != nil {
			return err
		}
		for _, got := range buf {
			if want := n%100*g.Size() + g.Size()*(g.Size()-1)/2; got != float32(want) {
				return fmt.Errorf("sum %d is %g, want %d", n, got, want)
			}
		}
	}
	return nil
}

func work() {
	var orders orders
	input := json.NewDecoder(os.Stdin)
	must(0, input.Decode(&orders))
	released := make(chan struct{})
	go func() {
		if input.Decode(new(bool)) == nil {
			close(released)
			_, _ = io.Copy(io.Discard, os.Stdin)
		}
		os.Exit(1)
	}()
	say := func(err error) {
		var r report
		if err != nil {
			r.Text = err.Error()
			errors.As(err, &r.Failure)
		}
		must(0, json.NewEncoder(os.Stdout).Encode(r))
	}
	segment := must(collectives.OpenSegment(os.NewFile(3, "segment")))
	each(len(orders.Configs), func(i int) error {
		config := orders.Configs[i]
		config.Segment, config.Listener = segment, must(net.FileListener(os.NewFile(uintptr(4+i), "listener")))
		c, err := collectives.Join(context.Background(), config)
		if err == nil {
			defer c.Close()
			err = c.World().Barrier()
		}
		if say(err); err == nil {
			<-released
			say(acts[orders.Act](c, must(collectives.Alloc[float32](c, 30_000))))
		}
		return nil
	})
}

type process struct {
	*exec.Cmd
	input  *json.Encoder
	output *bufio.Reader
}

// spawn starts a process for some ranks of one host.
func spawn(t *testing.T, act string, configs ...collectives.Config) *process {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), workerEnv+"=1"), os.Stderr
	cmd.ExtraFiles = []*os.File{configs[0].Segment.File()}
	orders := orders{Act: act}
	for _, config := range configs {
		socket := must(config.Listener.(*net.TCPListener).File())
		defer socket.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, socket)
		config.Segment, config.Listener = nil, nil
		orders.Configs = append(orders.Configs, config)
	}
	p := &process{cmd, json.NewEncoder(must(cmd.StdinPipe())), bufio.NewReader(must(cmd.StdoutPipe()))}
	must(0, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	must(0, p.input.Encode(orders))
	return p
}

// next returns the next thing that one of the process's ranks reports.
func (p *process) next() error {
	line, err := p.output.ReadBytes('\n')
	if err != nil {
		return fmt.Errorf("the worker ended: %w", err)
	}
	var r report
	if must(0, json.Unmarshal(line, &r)); r.Text == "" {
		return nil
	}
	return r
}

func (p *process) succeeds(t *testing.T) {
	t.Helper()
	if err := p.next(); err != nil {
		t.Fatal(err)
	}
}

// spawnAll starts a process for each rank, and waits until they are ready.
func spawnAll(t *testing.T, configs []collectives.Config, acts ...string) []*process {
	t.Helper()
	var processes []*process
	for rank, config := range configs {
		processes = append(processes, spawn(t, acts[rank], config))
	}
	for _, p := range processes {
		p.succeeds(t)
	}
	return processes
}

func release(processes ...*process) {
	for _, p := range processes {
		must(0, p.input.Encode(true))
	}
}

func TestManyMoreRanksThanCores(t *testing.T) {
	placement := make([]byte, 128)
	configs := configure(t, string(placement), 1<<20)
	var processes []*process
	for i := range 16 {
		processes = append(processes, spawn(t, "few", configs[8*i:8*i+8]...))
	}
	release(processes...)
	for _, p := range processes {
		for range 2 * 8 {
			p.succeeds(t)
		}
	}
	for _, status := range configs[0].Segment.Status() {
		if status.Calls != 21 {
			t.Errorf("%+v, want 21 calls", status)
		}
	}
}
