package train

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/agent/internal/link"
	"github.com/waypost/waypost/agent/internal/process"
	"github.com/waypost/waypost/agent/train/internal/protocol"
	"github.com/waypost/waypost/internal/shm"
	"github.com/waypost/waypost/trainer"
)

// A pool is a host's workers and their state, for one placement. It outlives generations.
type pool struct {
	plan   *trainer.Plan
	seats  []*seat
	ranks  []int // of all seats
	inbox  chan letter
	traces switchboard
	// generation is the last one that began with this pool.
	generation uint64

	buffers [protocol.Buffers]*shm.Segment
	regions map[int]protocol.Region

	ctx       context.Context
	dismiss   context.CancelFunc
	listeners sync.WaitGroup
}

// A seat is the place of one worker: its ranks and how far they came, which outlive the process in it.
type seat struct {
	index int // among the workers of all hosts
	ranks []int
	// held lists the latest steps that were written whole, oldest first.
	held []protocol.Stepped

	process *process.Process // nil while the seat is empty
	conn    *protocol.Conn
}

// A letter is a worker's message, or its exit.
type letter struct {
	seat    *seat
	message any
}

// exited follows a reaped worker's last message.
type exited struct {
	outcome string
	silent  bool // it was killed for giving no sign of life
}

func newPool(plan *trainer.Plan, workers [][]int, firstIndex int) (*pool, error) {
	p := &pool{plan: plan, ranks: slices.Concat(workers...), inbox: make(chan letter, 4*len(workers))}
	p.ctx, p.dismiss = context.WithCancel(context.Background())
	for i, ranks := range workers {
		p.seats = append(p.seats, &seat{index: firstIndex + i, ranks: ranks})
	}
	var size int
	p.regions, size = protocol.Regions(plan, p.ranks)
	for b := range p.buffers {
		var err error
		if p.buffers[b], err = shm.New("waypost-state", max(size, 1)); err != nil {
			p.close()
			return nil, err
		}
	}
	return p, nil
}

// suits reports whether the pool is the one that newPool would make.
func (p *pool) suits(plan *trainer.Plan, workers [][]int, firstIndex int) bool {
	return p != nil && p.plan.Job.Mesh == plan.Job.Mesh && p.plan.Overlap == plan.Overlap && p.seats[0].index == firstIndex &&
		slices.EqualFunc(p.seats, workers, func(s *seat, ranks []int) bool { return slices.Equal(s.ranks, ranks) })
}

// hire starts a worker in an empty seat.
func (p *pool) hire(s *seat, host *agent.Host, setup protocol.Setup) error {
	self, err := process.Self()
	if err != nil {
		return err
	}
	conn, theirs, err := link.Pair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	cmd := &exec.Cmd{Path: self, Args: []string{os.Args[0], WorkerCommand}, ExtraFiles: []*os.File{theirs}}
	child, err := process.Start(cmd, func(line string) { host.Emit(event.Output{Rank: s.index, Text: line}) })
	if err != nil {
		conn.Close()
		return fmt.Errorf("start worker %d: %w", s.index, err)
	}
	s.process, s.conn = child, protocol.NewConn(conn)
	p.listen(s, host)
	setup.Ranks, setup.Host, setup.Threads = s.ranks, p.ranks, runtime.GOMAXPROCS(0)/len(p.ranks)
	var files []*os.File
	for _, buffer := range p.buffers {
		files = append(files, buffer.File())
	}
	s.send(setup, files...)
	return nil
}

// listen passes a worker's messages to the inbox, and kills it if it falls silent.
func (p *pool) listen(s *seat, host *agent.Host) {
	child, conn, timeouts := s.process, s.conn, p.plan.Job.Timeouts
	beat := max(time.Millisecond, timeouts.Heartbeat/protocol.Beats)
	// Beats are counted, not timed, so that suspending the whole job harms no worker.
	var beatsLeft atomic.Int64
	beatsLeft.Store(int64(max(timeouts.Start, timeouts.Heartbeat) / beat))
	var silent atomic.Bool
	p.listeners.Go(func() {
		ticker := time.NewTicker(beat)
		defer ticker.Stop()
		for beatsLeft.Add(-1) >= -1 {
			select {
			case <-ticker.C:
			case <-child.Done():
				return
			case <-p.ctx.Done():
				child.Signal(syscall.SIGKILL)
				return
			}
		}
		silent.Store(true)
		child.Signal(syscall.SIGKILL)
	})
	p.listeners.Go(func() {
		for {
			message, err := conn.Receive()
			if err != nil {
				break
			}
			beatsLeft.Store(protocol.Beats)
			switch m := message.(type) {
			case protocol.Alive:
			case protocol.Traced:
				p.traces.connect(m)
			case protocol.Notice:
				host.Notice(fmt.Sprintf("%s to worker %d", m.Source, s.index))
			default:
				p.post(letter{s, m})
			}
		}
		<-child.Done()
		conn.Close()
		if signal := child.Killer(); signal == syscall.SIGTERM || signal == syscall.SIGINT {
			host.Notice(fmt.Sprintf("%s to worker %d", unix.SignalName(signal), s.index)) // before it could listen
		}
		p.post(letter{s, exited{child.Outcome(), silent.Load()}})
	})
}

func (p *pool) post(l letter) {
	select {
	case p.inbox <- l:
	case <-p.ctx.Done():
	}
}

// retire kills and reaps the workers, and keeps their buffers.
func (p *pool) retire() {
	p.dismiss()
	p.listeners.Wait()
}

func (p *pool) close() {
	if p == nil {
		return
	}
	p.retire()
	for _, buffer := range p.buffers {
		if buffer != nil {
			buffer.Close()
		}
	}
}

// send drops errors: a worker that cannot be reached has exited, and a letter will say so.
func (s *seat) send(message any, files ...*os.File) {
	if s.process != nil {
		_ = s.conn.Send(message, files...)
	}
}

func (s *seat) String() string {
	ranks := fmt.Sprint("rank ", s.ranks[0])
	if len(s.ranks) > 1 {
		ranks = fmt.Sprintf("ranks %d-%d", s.ranks[0], s.ranks[len(s.ranks)-1])
	}
	return fmt.Sprintf("worker %d (%s, pid %d)", s.index, ranks, s.process.PID())
}
