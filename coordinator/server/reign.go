package server

import (
	"context"
	"maps"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/state"
	"github.com/waypost/waypost/coordinator/internal/statepb"
	"github.com/waypost/waypost/coordinator/internal/wire"
)

const (
	tick = 100 * time.Millisecond
	// takeoverGrace is added to each lease by a new leader, for its hosts to find it.
	takeoverGrace = 2 * time.Second
	maxProgress   = 64 << 10
)

// reign is what a leader keeps outside the log, for one term: timers, progress and log lines.
// Each reign starts every timer afresh, so nothing expires for want of a leader.
type reign struct {
	s    *Server
	ctx  context.Context
	term uint64

	relay relay

	mu sync.Mutex
	// now is the time spent leading. It leaves out spells in which this process did not run.
	now  time.Duration
	jobs map[uint64]*liveJob
}

type liveJob struct {
	phase      uint64
	phaseBegan time.Duration
	hosts      map[string]*liveHost
	progress   *pb.Progress // the latest from any host
	lines      []*pb.LogLine
	lineCount  uint64
}

type liveHost struct {
	renewed  time.Duration
	beats    uint64
	probed   uint64 // a heartbeat up to this one is answered at once
	progress *pb.Progress
	nextLine uint64
}

func newReign(ctx context.Context, s *Server, term uint64) *reign {
	r := &reign{s: s, ctx: ctx, term: term, jobs: map[uint64]*liveJob{}}
	s.fsm.read(func(m *state.Machine) {
		for _, timer := range m.Timers() {
			for _, incarnation := range timer.Incarnations {
				r.host(timer.JobID, incarnation).renewed = takeoverGrace
			}
		}
	})
	return r
}

// job and host make what they do not find. They need r.mu.
func (r *reign) job(id uint64) *liveJob {
	if r.jobs[id] == nil {
		r.jobs[id] = &liveJob{hosts: map[string]*liveHost{}, phaseBegan: r.now}
	}
	return r.jobs[id]
}

func (r *reign) host(jobID uint64, incarnation string) *liveHost {
	hosts := r.job(jobID).hosts
	if hosts[incarnation] == nil {
		hosts[incarnation] = &liveHost{renewed: r.now}
	}
	return hosts[incarnation]
}

// keepTime proposes expiries and timeouts until the reign ends.
func (r *reign) keepTime() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C: // drops the ticks that a stopped or starved process misses
		case <-r.ctx.Done():
			return
		}
		r.relay.age()
		var due []*statepb.Command
		r.s.fsm.read(func(m *state.Machine) { due = r.advance(m.Timers()) })
		var proposals sync.WaitGroup
		for _, command := range due {
			proposals.Go(func() { r.s.propose(r.ctx, command) }) // one that fails comes due again
		}
		proposals.Wait()
	}
}

// advance moves the clock by a tick, and forgets the hosts and jobs that have gone.
func (r *reign) advance(timers []state.Timer) (due []*statepb.Command) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.now += tick
	for _, timer := range timers {
		job := r.job(timer.JobID)
		if job.phase != timer.Phase {
			job.phase, job.phaseBegan = timer.Phase, r.now
		}
		if timer.Patience >= 0 && r.now-job.phaseBegan >= timer.Patience {
			timeout := &statepb.Timeout{JobId: timer.JobID, Phase: timer.Phase}
			due = append(due, &statepb.Command{Change: &statepb.Command_Timeout{Timeout: timeout}})
		}
		for _, incarnation := range timer.Incarnations {
			if host := r.host(timer.JobID, incarnation); r.now-host.renewed > timer.Lease {
				host.renewed = r.now // it may rejoin before the next tick
				session := &pb.Session{JobId: timer.JobID, Incarnation: incarnation}
				due = append(due, &statepb.Command{Change: &statepb.Command_Expire{Expire: session}})
			}
		}
		keepOnly(job.hosts, timer.Incarnations, func(incarnation string) string { return incarnation })
	}
	keepOnly(r.jobs, timers, func(timer state.Timer) uint64 { return timer.JobID })
	return due
}

// keepOnly deletes the entries that belong to no item. Every item must have one.
func keepOnly[K comparable, V, T any](entries map[K]V, items []T, key func(T) K) {
	if len(entries) > len(items) {
		kept := map[K]bool{}
		for _, item := range items {
			kept[key(item)] = true
		}
		maps.DeleteFunc(entries, func(k K, _ V) bool { return !kept[k] })
	}
}

// logTopic cannot be an exchange's, whose key is valid UTF-8.
func logTopic(jobID uint64) state.Topic { return state.Topic{Job: jobID, Key: "\xff"} }

// renew takes in a heartbeat, and returns a function that tells whether it is wanted back at once.
func (r *reign) renew(beat *pb.HeartbeatRequest, hostName string) (probed func() bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	job, host := r.job(beat.Session.JobId), r.host(beat.Session.JobId, beat.Session.Incarnation)
	host.renewed = r.now
	host.beats++
	if size := proto.Size(beat.Progress); 0 < size && size <= maxProgress {
		host.progress, job.progress = beat.Progress, beat.Progress
	}
	for i, line := range beat.Lines {
		if number := beat.FirstLine + uint64(i); number >= host.nextLine {
			host.nextLine = number + 1
			job.lines = append(job.lines, &pb.LogLine{Time: line.Time, Host: hostName, Text: wire.Text(line.Text, wire.MaxLogLine)})
			job.lineCount++
		}
	}
	if len(beat.Lines) > 0 {
		job.lines = job.lines[max(0, len(job.lines)-wire.MaxLogLines):]
		r.s.fsm.topics.wake(logTopic(beat.Session.JobId))
	}
	number := host.beats
	return func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return host.probed >= number
	}
}

// alive reports whether all the hosts send a new heartbeat within wire.Hold. It cuts short the ones
// being held, so live hosts show themselves within a round trip.
func (r *reign) alive(ctx context.Context, jobID uint64, incarnations []string) bool {
	awaited := map[*liveHost]uint64{}
	r.mu.Lock()
	for _, incarnation := range incarnations {
		host := r.host(jobID, incarnation)
		host.probed, awaited[host] = host.beats, host.beats
	}
	r.mu.Unlock()
	r.s.fsm.topics.wake(state.Topic{Job: jobID})
	for deadline := time.Now().Add(wire.Hold); len(awaited) > 0 && time.Now().Before(deadline) && ctx.Err() == nil; {
		time.Sleep(5 * time.Millisecond)
		r.mu.Lock()
		maps.DeleteFunc(awaited, func(host *liveHost, beats uint64) bool { return host.beats > beats })
		r.mu.Unlock()
	}
	return len(awaited) == 0
}

// addProgress completes a job's description with what heartbeats have told.
func (r *reign) addProgress(job *pb.Job) {
	r.mu.Lock()
	defer r.mu.Unlock()
	live := r.job(job.Id)
	if progress := live.progress; progress != nil {
		if job.Steps, job.Loss = progress.Steps, progress.Loss; job.End == nil {
			job.Step = progress.Step
		}
	}
	for _, described := range job.Hosts {
		if host := live.hosts[described.Host.Incarnation]; host != nil {
			described.Progress, described.Silent = host.progress, durationpb.New(max(0, r.now-host.renewed))
		}
	}
}

// linesAfter returns the lines past a cursor, and the next cursor: the term above a count of lines.
func (r *reign) linesAfter(jobID, cursor uint64) ([]*pb.LogLine, uint64) {
	const countBits = 40
	r.mu.Lock()
	defer r.mu.Unlock()
	job := r.job(jobID)
	lines, next := job.lines, r.term<<countBits+job.lineCount
	if unseen := next - cursor; unseen < uint64(len(lines)) {
		lines = lines[uint64(len(lines))-unseen:]
	}
	return lines, next
}
