package train

import (
	"context"
	"maps"
	"net"
	"slices"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/collectives"
)

// transferChunk is how much of a shard goes between hosts at a time.
const transferChunk = 8 << 20

// holder returns the pool that has this host's state, if any has.
func (r *run) holder() *pool {
	if r.retired != nil {
		return r.retired
	}
	return r.pool
}

func (r *run) holding() holding {
	source := r.holder()
	h := holding{Generation: source.generation, Saved: r.saved}
	newest, ok := source.completed()
	for step := newest.At.Step; ok && source.holds(step); step-- {
		held, _ := source.seats[0].at(step)
		h.Positions = append(h.Positions, held.At)
	}
	h.Shards = slices.Sorted(maps.Keys(source.regions))
	return h
}

// recall fills the pool with the last step that the hosts' memory has all of. It returns "memory"
// if this host had all that it needs, "replica" if other hosts sent some, and "" if a shard is lost.
func (r *run) recall(ctx context.Context) (string, error) {
	holdings, err := agent.Exchange(ctx, r.generation, "holdings", r.holding())
	if err != nil {
		return "", err
	}
	for _, h := range holdings {
		r.saved = max(r.saved, h.Saved)
	}
	at, holders := choose(holdings, r.plan.Holdings())
	if holders == nil || at.Step < r.saved {
		return "", nil
	}

	var have, want map[int][]byte
	if source := r.holder(); holdings[r.generation.Index].whole(at, holdings) {
		source.rewind(at.Step)
		have = source.memory(source.seats[0].held[0].Buffer)
	}
	if have == nil || r.retired != nil {
		r.pool.forget()
		want = r.pool.memory(firstBuffer)
	}
	if err := r.transfer(ctx, holders, have, want); err != nil {
		return "", agent.Failure(err, true, false)
	}
	from := fromMemory
	for shard, memory := range want {
		if source, here := have[shard]; here {
			copy(memory, source)
		} else {
			from = fromReplica
		}
	}
	if want != nil {
		r.pool.loaded(at)
	}
	return from, nil
}

// transfer sends each shard from its first holder to the hosts that need it and lack it.
func (r *run) transfer(ctx context.Context, holders [][]int, have, want map[int][]byte) error {
	groups := make([][]int, len(holders)) // by shard: the sender, then the receivers
	needed := false
	for host := range r.placement {
		for _, rank := range r.placement.ranks(host) {
			shard := r.plan.Holding(rank)
			if !slices.Contains(holders[shard], host) && !slices.Contains(groups[shard], host) {
				groups[shard], needed = append(groups[shard], host), true
			}
		}
	}
	if !needed {
		return nil
	}
	comm, err := r.connectHosts(ctx)
	if err != nil {
		return err
	}
	defer comm.Close()
	defer context.AfterFunc(ctx, func() { comm.Abort(context.Cause(ctx)) })()
	buffer, err := collectives.Alloc[uint8](comm, transferChunk)
	if err != nil {
		return err
	}
	for shard, receivers := range groups {
		hosts := append(holders[shard][:1:1], receivers...)
		if receivers == nil || !slices.Contains(hosts, r.generation.Index) {
			continue
		}
		group, err := comm.Group(hosts)
		if err != nil {
			return err
		}
		memory := want[shard]
		if group.Rank() == 0 {
			memory = have[shard]
		}
		if err := broadcast(group, buffer, memory); err != nil {
			return err
		}
	}
	return comm.World().Barrier()
}

// broadcast copies memory from the group's first rank to the others, through buffer.
func broadcast(group *collectives.Group, buffer, memory []byte) error {
	for chunk := range slices.Chunk(memory, len(buffer)) {
		if group.Rank() == 0 {
			copy(buffer, chunk)
		}
		if err := collectives.Broadcast(group, buffer[:len(chunk)], 0); err != nil {
			return err
		}
		if group.Rank() != 0 {
			copy(chunk, buffer)
		}
	}
	return nil
}

// connectHosts joins the generation's agents in a communicator of their own.
func (r *run) connectHosts(ctx context.Context) (*collectives.Comm, error) {
	segment, err := collectives.NewSegment(1, collectives.AllocSize(transferChunk))
	if err != nil {
		return nil, err
	}
	defer segment.Close()
	listener, err := net.Listen("tcp", net.JoinHostPort(r.address, "0"))
	if err != nil {
		return nil, err
	}
	me := collectives.Peer{Host: r.generation.Members[r.generation.Index].Incarnation, Addr: listener.Addr().String()}
	peers, err := agent.Exchange(ctx, r.generation, "agents", me)
	if err != nil {
		listener.Close()
		return nil, err
	}
	return r.mesh("agents", peers).Join(ctx, r.generation.Index, segment, listener)
}
