// Package worker is a training process. It hosts some ranks of the mesh, keeps their state in the
// agent's memory, and outlives generations.
package worker

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/waypost/waypost/agent/internal/link"
	"github.com/waypost/waypost/agent/train/internal/protocol"
	"github.com/waypost/waypost/internal/shm"
	"github.com/waypost/waypost/trainer"
	"github.com/waypost/waypost/trainer/arch"
)

// linkDescriptor is where the agent leaves its link.
const linkDescriptor = 3

type worker struct {
	conn  *protocol.Conn
	setup protocol.Setup
	plan  *trainer.Plan

	replicas []*trainer.Replica
	buffers  [protocol.Buffers]*shm.Segment
	states   [protocol.Buffers][]*trainer.State
}

// Run serves the agent that started this process, until the agent closes the link or dies.
func Run() error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1)
	signal.Ignore(syscall.SIGHUP) // the agent answers for the terminal
	conn, err := link.Open(os.NewFile(linkDescriptor, "link"))
	if err != nil {
		return errors.New("a worker is started by `waypost train`, not by hand")
	}
	w := &worker{conn: protocol.NewConn(conn)}
	go func() {
		for received := range signals {
			w.send(protocol.Notice{Source: unix.SignalName(received.(syscall.Signal))})
		}
	}()

	var current *generation
	for {
		message, err := w.conn.Receive()
		if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
			return nil
		}
		switch m := message.(type) {
		case protocol.Setup:
			err = w.start(m)
		case protocol.Prepare:
			current, err = w.prepare(m)
		case protocol.Begin:
			current.begin(m)
		case protocol.Ask:
			w.send(protocol.Answer{Round: m.Round, Step: current.gate.Answer(m.Round)})
		case protocol.Decide:
			current.decide(m)
		case protocol.Release:
			current.released <- struct{}{} // one for each Snapshot, so there is room
		case protocol.Record:
			current.record(m)
		case protocol.Collect:
			current.collect(m)
		case protocol.Stop:
			go current.stop()
		}
		if err != nil {
			return err
		}
	}
}

// send drops errors: if the agent is gone, Receive ends the process.
func (w *worker) send(message any) { _ = w.conn.Send(message) }

func (w *worker) start(setup protocol.Setup) error {
	go func() {
		for range time.Tick(max(time.Millisecond, setup.Job.Timeouts.Heartbeat/protocol.Beats)) {
			w.send(protocol.Alive{})
		}
	}()
	plan, err := arch.Plan(setup.Job, setup.Config)
	if err == nil {
		err = setup.Data.Bind(plan.Model)
	}
	if err != nil {
		return err
	}
	w.setup, w.plan = setup, plan
	w.plan.Overlap, w.plan.Threads, w.plan.Host = setup.Overlap, setup.Threads, setup.Host
	files, err := w.conn.Take(protocol.Buffers)
	if err != nil {
		return err
	}
	regions, _ := protocol.Regions(plan, setup.Host)
	for i, file := range files {
		if w.buffers[i], err = shm.Map(file); err != nil {
			return err
		}
		for n, rank := range setup.Ranks {
			region := regions[plan.Holding(rank)]
			if i < setup.Warm && n < plan.Holdings() { // later ranks are replicas of these
				w.buffers[i].Prefault(region.Start, region.End-region.Start)
			}
			w.states[i] = append(w.states[i], plan.State(rank, shm.Slice[float32](region.Of(w.buffers[i].Bytes()))))
		}
	}
	for _, rank := range setup.Ranks {
		replica, err := trainer.NewReplica(w.plan, rank)
		if err != nil {
			return fmt.Errorf("rank %d: %w", rank, err)
		}
		w.replicas = append(w.replicas, replica)
	}
	return nil
}
