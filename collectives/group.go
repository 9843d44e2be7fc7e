package collectives

import (
	"fmt"
	"slices"

	"github.com/waypost/waypost/collectives/internal/wire"
	"github.com/waypost/waypost/internal/shm"
)

// A Group is an ordered set of ranks that make collective calls together, as one of them sees it.
type Group struct {
	comm    *Comm
	id      digest
	members []member
	self    *member
	local   []*member // the others on this host
	remote  []*member
	bell    *shm.Bell
	chunk   int    // bytes that one member sends to another at a time
	spans   []Span // scratch
}

type member struct {
	*peer
	position int // in the group
	stage    int // its place in the staging buffer

	// What all ranks of a host need from a remote rank goes to one of them, its relay.
	relaysMe, relayedByMe bool
}

// Group returns the group of the given ranks, in that order. This rank must be among them, and the
// others must list them in the same order. It communicates with nobody.
func (c *Comm) Group(ranks []int) (*Group, error) {
	sorted := slices.Compact(slices.Sorted(slices.Values(ranks)))
	switch {
	case c.closed.Load():
		return nil, ErrClosed
	case !slices.Contains(ranks, c.self.rank):
		return nil, fmt.Errorf("group %v does not hold rank %d, which asks for it", ranks, c.self.rank)
	case len(sorted) < len(ranks):
		return nil, fmt.Errorf("group %v holds a rank twice", ranks)
	case sorted[0] < 0 || sorted[len(sorted)-1] >= len(c.peers):
		return nil, fmt.Errorf("group %v goes beyond ranks 0 to %d", ranks, len(c.peers)-1)
	}
	return c.newGroup(ranks), nil
}

func (c *Comm) newGroup(ranks []int) *Group {
	const stagingBytes, minChunk = 2 << 20, 4 << 10
	g := &Group{comm: c, members: make([]member, len(ranks)), spans: make([]Span, len(ranks))}
	g.chunk = min(max(roundUp(stagingBytes/len(ranks), cacheLine), minChunk), wire.ChunkBytes)
	hosts := map[int][]*member{}
	for i, rank := range ranks {
		m := &g.members[i]
		m.peer, m.position = &c.peers[rank], i
		g.id, hosts[m.host] = g.id.with(rank), append(hosts[m.host], m)
		switch {
		case m.peer == c.self:
			g.self = m
		case m.slot != nil:
			g.local = append(g.local, m)
		default:
			m.stage = len(g.remote) * g.chunk
			g.remote = append(g.remote, m)
		}
	}
	relay := func(of *member, host int) *member { return hosts[host][of.position%len(hosts[host])] }
	for _, m := range g.remote {
		m.relaysMe, m.relayedByMe = relay(g.self, m.host) == m, relay(m, g.self.host) == g.self
	}
	g.bell = &hosts[g.self.host][0].slot.bell
	return g
}

// Rank returns this rank's position in the group.
func (g *Group) Rank() int { return g.self.position }

// Size returns the number of ranks in the group.
func (g *Group) Size() int { return len(g.members) }

// A Span is the elements from Start up to, but not including, End.
type Span struct{ Start, End int }

// Span returns the share of n elements that a rank of the group has in ReduceScatter and
// AllGather: n/Size, rounded up, until they run out.
func (g *Group) Span(n, rank int) Span {
	each := (n + g.Size() - 1) / g.Size()
	return Span{0, n}.piece(rank, each)
}

func (s Span) len() int { return s.End - s.Start }

// piece returns the i-th piece of s when it is cut every size elements. Beyond the ends it is empty.
func (s Span) piece(i, size int) Span {
	clamp := func(n int) int { return min(max(n, s.Start), s.End) }
	return Span{clamp(s.Start + i*size), clamp(s.Start + (i+1)*size)}
}

func (s Span) overlaps(t Span) bool { return max(s.Start, t.Start) < min(s.End, t.End) }

func (s Span) of(b []byte) []byte { return b[s.Start:s.End] }
