package run

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/agent/internal/process"
	"github.com/waypost/waypost/internal/usersock"
)

// A place is what a host tells the others before its workers start.
type place struct {
	Workers int
	Address string
	Ports   [2]int // PyTorch's and JAX's, on host 0
}

// spawn agrees on ranks with the other hosts, and starts this one's workers. Their output waits until
// their start is announced.
func (r *run) spawn(announced <-chan struct{}) error {
	ctx, index := r.generation.Context(), r.generation.Index
	mine := place{Workers: r.options.Workers}
	var err error
	if mine.Address, err = r.host.Address(ctx, r.generation); err != nil {
		return err
	} else if mine.Address == "" {
		mine.Address = "127.0.0.1"
	}
	if index == 0 {
		if mine.Ports, err = freePorts(mine.Address); err != nil {
			return agent.Fatal(err)
		}
		if r.options.MasterPort != 0 {
			mine.Ports[0] = r.options.MasterPort
		}
	}
	places, err := agent.Exchange(ctx, r.generation, "places", mine)
	if err != nil {
		return err
	}
	first, world := 0, 0
	for i, p := range places {
		if world += p.Workers; i < index {
			first = world
		}
	}
	if view, _ := r.host.Session.View(); view.Notice != nil {
		r.stopped = true // workers that have not begun have nothing to save
		return nil
	}
	if r.door, err = openDoor(usersock.Dir()+"waypost-run-"+rand.Text()[:12], first, world, r.options.Workers); err != nil {
		return agent.Fatal(err)
	}
	for local := range r.options.Workers {
		w := newWorker(first + local)
		cmd := exec.Command(r.options.Command[0], r.options.Command[1:]...)
		cmd.Env = r.environment(local, places)
		// A signal to the job's process group must not end the workers' loaders before the save.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		w.process, err = process.Start(cmd, func(line string) {
			<-announced
			r.host.Emit(event.Output{Rank: w.rank, Text: line})
		})
		if err != nil {
			return agent.Fatal(fmt.Errorf("start rank %d: %w", w.rank, err))
		}
		r.workers = append(r.workers, w)
		go func() {
			<-w.process.Done()
			r.Post(func() error { return r.exited(w) })
		}()
	}
	return nil
}

func freePorts(address string) (ports [2]int, err error) {
	for i := range ports {
		listener, err := net.Listen("tcp", net.JoinHostPort(address, "0"))
		if err != nil {
			// An advertised address may be another machine's, which forwards to this one.
			if listener, err = net.Listen("tcp", ":0"); err != nil {
				return ports, fmt.Errorf("find a free port: %w", err)
			}
		}
		defer listener.Close()
		ports[i] = listener.Addr().(*net.TCPAddr).Port
	}
	return ports, nil
}

// environment returns a worker's: defaults, then the agent's own, then its place in the job.
func (r *run) environment(local int, places []place) []string {
	rank, world, master := r.door.first+local, r.door.world, places[0]
	jax := net.JoinHostPort(master.Address, strconv.Itoa(master.Ports[1]))
	env := []string{"PYTHONUNBUFFERED=1", "TORCH_NCCL_ASYNC_ERROR_HANDLING=1"}
	if r.options.Workers > 1 {
		env = append(env, "OMP_NUM_THREADS=1")
	}
	if len(places) == 1 {
		env = append(env, "JAX_COORDINATOR_BIND_ADDRESS="+jax)
	}
	env = append(env, os.Environ()...)
	if r.host.Out != "" {
		env = append(env, "WAYPOST_OUT="+r.host.Out)
	}
	for name, value := range map[string]any{
		"RANK": rank, "WORLD_SIZE": world, "LOCAL_RANK": local, "LOCAL_WORLD_SIZE": r.options.Workers,
		"GROUP_RANK": r.generation.Index, "GROUP_WORLD_SIZE": len(places),
		"ROLE_NAME": cmp.Or(r.options.Role, "default"), "ROLE_RANK": rank, "ROLE_WORLD_SIZE": world,
		"MASTER_ADDR": master.Address, "MASTER_PORT": master.Ports[0],
		"TORCHELASTIC_RUN_ID": r.host.Job, "TORCHELASTIC_USE_AGENT_STORE": "False",
		"TORCHELASTIC_RESTART_COUNT": r.generation.Number - 1, "TORCHELASTIC_MAX_RESTARTS": r.host.MaxRestarts,
		"JAX_COORDINATOR_ADDRESS": jax, "JAX_NUM_PROCESSES": world, "JAX_PROCESS_ID": rank,
		"WAYPOST_AGENT": r.door.address,
	} {
		env = append(env, fmt.Sprint(name, "=", value))
	}
	return env
}
