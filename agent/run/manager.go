package run

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/waypost/waypost/agent/internal/serve"
	"github.com/waypost/waypost/agent/run/internal/protocol"
	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/internal/hostmem"
	"github.com/waypost/waypost/internal/shm"
	"github.com/waypost/waypost/sharding"
)

// A manager is the agent's half of the clients' CheckpointManager.
type manager struct {
	id              int
	timeout, period time.Duration
	closing         bool
	lent            int  // the saves that read the staging memory
	needed          bool // a newer snapshot waits for it
	saves           []*save
	line            serve.Line

	// Used by tasks.
	*checkpoint.Manager
	mesh    sharding.Mesh
	release func() // lets a successor at the output
}

// A group keeps the keys of one manager on one mesh apart from all others in the generation.
type group struct {
	checkpoint.Group
	prefix string
}

func (g group) Gather(ctx context.Context, key string, value []byte) ([][]byte, error) {
	return g.Group.Gather(ctx, g.prefix+key, value)
}

func (g group) Broadcast(ctx context.Context, key string, value []byte) ([]byte, error) {
	return g.Group.Broadcast(ctx, g.prefix+key, value)
}

func (r *run) group(c *call) group { return group{r.generation, fmt.Sprint(c.number, "/")} }

// flatMesh is the mesh of a state that names none.
func (r *run) flatMesh() sharding.Mesh { return sharding.Mesh{{Name: "data", Size: r.door.world}} }

func (r *run) open(c *call) {
	options := c.requests[0].Options
	m := &manager{id: c.requests[0].Manager, timeout: c.timeout, period: seconds(options.Period), mesh: r.flatMesh(), release: func() {}}
	r.task(func() func() {
		ctx, cancel := context.WithTimeout(r.waits, c.timeout)
		defer cancel()
		awaitPredecessor(ctx, options.Out)
		err := r.agree(c)
		if err == nil {
			config := r.host.CheckpointOptions(r.generation)
			config.Group, config.Mesh, config.Timeout = r.group(c), m.mesh, c.timeout
			config.Keep, config.StartOver, config.Compress = options.Keep, options.StartOver, options.Compress
			m.Manager, err = checkpoint.NewManager(ctx, options.Out, config)
		}
		var reply protocol.Reply
		if err == nil {
			reply.URL = m.URL()
			if r.attached != nil && r.generation.Index == 0 {
				m.release = r.door.stallSuccessors(m.URL())
			}
			if r.generation.Index == 0 && m.URL() == r.host.Out {
				_ = r.host.RecordScan(ctx, ctx, m.Manager) // without a coordinator, the generation ends anyway
			}
		}
		return func() {
			if err == nil {
				r.managers[m.id] = m
				r.scheduleSave(m)
			}
			if r.finish(c, reply, err); r.waits.Err() != nil {
				r.closeManagers()
			}
		}
	})
}

func (r *run) scheduleSave(m *manager) {
	if m.period > 0 && !m.closing {
		r.ScheduleSave(m.period)
	}
}

// close frees a manager's output and memory, once its saves have ended. c is nil if no client asked.
func (r *run) close(c *call, m *manager) {
	if c != nil && c.problem != nil {
		r.task(func() func() {
			err := r.agree(c)
			return func() { r.finish(c, protocol.Reply{}, err) }
		})
		return
	}
	if m.closing = true; m.period > 0 {
		r.ScheduleSave(0)
	}
	r.task(func() func() {
		_ = m.Close() // the clients hear of each save's outcome
		m.release()
		return func() {
			for _, w := range r.workers {
				w.free(m)
			}
			if c != nil {
				r.finish(c, protocol.Reply{}, nil)
			}
		}
	})
}

func (r *run) closeManagers() {
	for _, m := range r.managers {
		if !m.closing {
			r.close(nil, m)
		}
	}
}

func (w *worker) free(m *manager) {
	if segment := w.staging[m.id]; segment != nil {
		segment.Close()
		delete(w.staging, m.id)
	}
}

// reserve replaces a worker's staging memory.
func (r *run) reserve(w *worker, m *manager, request *protocol.Request) {
	if m.lent > 0 {
		w.answer(request, errors.New("a save is using the staging memory"))
		return
	}
	w.free(m)
	w.resident = request.Resident
	var segment *shm.Segment
	err := r.checkMemory(request)
	if err == nil {
		segment, err = shm.New("waypost-staging", request.Bytes)
	}
	if err != nil {
		w.answer(request, err)
		return
	}
	w.staging[m.id] = segment
	w.client.send(protocol.Reply{Type: protocol.Done, ID: request.ID}, segment.File())
}

// checkMemory refuses staging memory that the kernel would kill the job for. Workers that have yet
// to ask are taken to need the same.
func (r *run) checkMemory(request *protocol.Request) error {
	limit := hostmem.Limit()
	var own, staging uint64
	for _, w := range r.workers {
		if w.staging[request.Manager] == nil {
			own, staging = own+request.Resident, staging+uint64(max(request.Bytes, 0))
		} else {
			own += w.resident
		}
		for _, segment := range w.staging {
			staging += uint64(len(segment.Bytes()))
		}
	}
	if limit > 0 && own+staging > limit {
		return fmt.Errorf("%w for snapshots: they need %s on this host beside the workers' %s, and the limit is %s; "+
			"raise the container's memory limit, or shard the state over more hosts",
			protocol.ErrMemory, humanize.IBytes(staging), humanize.IBytes(own), humanize.IBytes(limit))
	}
	return nil
}

func (r *run) list(w *worker, m *manager, request *protocol.Request) {
	r.background(func() func() {
		ctx, cancel := context.WithTimeout(r.waits, m.timeout)
		defer cancel()
		infos, err := m.List(ctx)
		reply := protocol.Reply{Type: protocol.Done, ID: request.ID, Error: protocol.NewError(err)}
		for _, info := range infos {
			reply.Steps = append(reply.Steps, info.Step)
		}
		return func() { w.send(reply) }
	})
}
