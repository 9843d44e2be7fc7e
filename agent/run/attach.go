package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/internal/link"
	"github.com/waypost/waypost/agent/run/internal/protocol"
	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/storage"
)

// secretName is the file in the output through which attached agents learn their secret.
const secretName = ".waypost-secret"

// AttachOptions describe ranks that something else has started on this host.
type AttachOptions struct {
	// Starter is the connection of the rank that started this agent.
	Starter *os.File
	// Socket is where the host's other ranks connect, if it has any.
	Socket string
	// The host has Workers ranks from First on, of the job's World.
	First, Workers, World int
}

type attachment struct {
	door  *door
	began atomic.Bool
	met   func() // once all hosts have joined
}

// Attach serves ranks that torchrun has started, or a lone script, until they have ended and what
// they handed over is committed. On several hosts without config.Secret, the agents agree on one
// through config.Out.
func Attach(ctx context.Context, config agent.Config, options AttachOptions) (err error) {
	if options.Workers < 1 || options.Workers > maxWorkers || options.First < 0 || options.First+options.Workers > options.World {
		return fmt.Errorf("a job of %d ranks has no %d ranks from %d on; check RANK, WORLD_SIZE and LOCAL_WORLD_SIZE", options.World, options.Workers, options.First)
	}
	conn, err := link.Open(options.Starter)
	if err != nil {
		return fmt.Errorf("this command is for the Python client to start: %w", err)
	}
	a := &attachment{met: func() {}}
	if a.door, err = openDoor(options.Socket, options.First, options.World, options.Workers); err != nil {
		return err
	}
	defer func() { a.door.close(cmp.Or(err, errors.New("the job is over"))) }()
	starter := a.door.greet(conn)
	if starter == nil {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		if <-starter.left; !a.began.Load() {
			cancel()
		}
	}()
	if config.MaxNodes > 1 {
		meeting, stop := context.WithTimeout(ctx, config.StartTimeout)
		defer stop()
		awaitPredecessor(meeting, config.Out) // it may hold the coordinator's port
		if config.Secret == nil {
			if config.Secret, a.met, err = shareSecret(meeting, config.Out); err != nil {
				return fmt.Errorf("agree on a secret through %s (or set %s): %w", config.Out, auth.Env, err)
			}
		}
	}
	// The agent outlives the script's managers, and must not write to an output that they have freed.
	config.NoHistory, config.Dashboard = true, ""
	_, err = agent.Run(ctx, config, func(context.Context) (agent.Program, error) { return &Program{attached: a, saved: -1}, nil })
	return err
}

// Refuse tells the rank that has started this agent why it cannot be served.
func Refuse(starter *os.File, why error) error {
	conn, err := link.Open(starter)
	if err != nil {
		return why
	}
	defer conn.Close()
	if protocol.Write(conn, protocol.Reply{Type: protocol.Fatal, Error: protocol.NewError(why)}) != nil {
		return why
	}
	return nil
}

// attach takes the door's ranks for the run's workers.
func (r *run) attach() {
	a := r.attached
	a.began.Store(true)
	if r.generation.Index == 0 {
		a.met()
	}
	r.door = a.door
	for local := range cap(a.door.arrivals) {
		r.workers = append(r.workers, newWorker(a.door.first+local))
	}
	r.After(r.host.StartTimeout, func() error {
		for _, w := range r.workers {
			if w.client == nil {
				return agent.Fatal(fmt.Errorf("waited %v for %s to make a CheckpointManager; every rank must", r.host.StartTimeout, r.name(w)))
			}
		}
		return nil
	})
}

// shareSecret returns the secret in out, which the first host to come puts there, readable by its
// owner alone. remove deletes it.
func shareSecret(ctx context.Context, out string) (_ *auth.Secret, remove func(), err error) {
	store, err := storage.Open(ctx, out)
	if err != nil {
		return nil, nil, err
	}
	context.AfterFunc(ctx, func() { store.Close() })
	if path := store.URL(secretName); !storage.IsLocal(out) {
		err = store.Put(ctx, secretName, auth.New().Bytes())
	} else if err = os.MkdirAll(filepath.Dir(path), 0o777); err == nil {
		err = auth.New().Write(path)
	}
	if err != nil && !errors.Is(err, storage.ErrExist) {
		return nil, nil, err
	}
	remove = func() { _ = store.Delete(ctx, secretName) } // left there, it serves the next job
	// On a disk, the file is empty for a moment.
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(pollPeriod) {
		var secret *auth.Secret
		text, err := storage.ReadFile(ctx, store, secretName, 4096)
		if err == nil {
			secret, err = auth.Parse(text)
		}
		if err == nil || time.Now().After(deadline) {
			return secret, remove, err
		}
	}
}
