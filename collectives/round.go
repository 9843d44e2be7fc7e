package collectives

const (
	// exchangeBytes is the most that a rank sends in an all-reduce that takes one exchange.
	exchangeBytes = 64 << 10
	// blockBytes of a result are shared while they are still in the first-level cache.
	blockBytes = 8 << 10
)

// round runs one batch of a call. The ranks of a host work directly on each other's buffers,
// between two meetings. Ranks on other hosts get the call, and then the data.
func (g *Group) round(first bool) error {
	c, slot := g.comm, g.self.slot
	if slot.call != c.call { // an unchanged line stays in the other ranks' caches
		slot.call = c.call
	}
	if first {
		slot.steps.Add(1)
	}
	if c.call.kind == gather {
		for i := range c.parts {
			if p := &c.parts[i]; !addresses(p.shard).overlaps(addresses(p.full)) {
				copy(p.span(g.self).of(p.full), p.shard)
			}
		}
	}
	if err := g.meet(true); err != nil {
		return err
	}
	if need := len(g.remote) * g.chunk; len(c.staging) < need {
		c.staging, c.result = make([]byte, need), make([]byte, exchangeBytes)
	}
	for _, m := range g.remote {
		m.stream.Send(c.call.bytes())
		m.stream.Receive(m.call.bytes())
		m.checked, m.queued = false, 0
	}
	var result []byte
	var err error
	switch c.call.kind {
	case allReduce:
		if len(g.remote) > 0 && len(c.parts[0].full)*(g.Size()-1) <= min(exchangeBytes, g.chunk) {
			result, err = g.exchange()
		} else {
			err = g.allReduce()
		}
	case reduceScatter, fold:
		err = g.fold()
	case allGather, broadcast, gather:
		err = g.gather()
	case allToAll:
		g.allToAll()
	}
	if err == nil {
		err = g.pump(transferring)
	}
	if err == nil {
		err = g.meet(false)
	}
	if err != nil {
		return err
	}
	if result != nil {
		copy(c.parts[0].full, result)
	}
	if len(g.local) > 0 {
		return c.failure() // a rank that gave up may have reused its buffer while this one read it
	}
	return nil
}

func (m *member) receive(b []byte) {
	m.stream.Receive(b)
	m.queued += len(b)
}

// view returns a span of a part in the buffer of a member on this host.
func (g *Group) view(m *member, part int, s Span) []byte {
	return s.of(g.comm.memory[m.slot.offsets[part]:])
}

func (g *Group) staged(m *member, n int) []byte { return g.comm.staging[m.stage : m.stage+n] }

// share copies a span of this rank's buffer to the other members on its host.
func (g *Group) share(part int, s Span) {
	for _, m := range g.local {
		copy(g.view(m, part, s), g.view(g.self, part, s))
	}
}

// reduce folds start, unless it is nil, and a span of the first members' buffers into dst. What
// remote members sent for the span lies in their staging areas, skip bytes in.
func (g *Group) reduce(dst, start []byte, members, part int, s Span, skip int) {
	c := g.comm
	c.sources = c.sources[:0]
	if start != nil {
		c.sources = append(c.sources, start)
	}
	for i := range members {
		if m := &g.members[i]; m.slot != nil {
			c.sources = append(c.sources, g.view(m, part, s))
		} else {
			c.sources = append(c.sources, g.staged(m, skip+s.len())[skip:])
		}
	}
	if len(c.sources) == 0 {
		clear(dst)
		return
	}
	c.folder.Fold(c.call.dtype, c.call.op, dst, c.sources)
}

// exchange is the all-reduce for small buffers across hosts: everyone sends everything, and folds
// all of it. The result must stay out of the buffer until the other ranks have read that.
func (g *Group) exchange() ([]byte, error) {
	buf := g.comm.parts[0].full
	for _, m := range g.remote {
		m.stream.Send(buf)
		m.receive(g.staged(m, len(buf)))
	}
	if err := g.pump(receiving); err != nil {
		return nil, err
	}
	result := g.comm.result[:len(buf)]
	g.reduce(result, nil, g.Size(), 0, Span{0, len(buf)}, 0)
	return result, nil
}

// allReduce has each rank fold its share and hand out the result. Across hosts that goes chunk by
// chunk: while a rank folds chunk k, its inputs to k+1 and the results of k-1 are on their way.
func (g *Group) allReduce() error {
	buf := g.comm.parts[0].full
	each := roundUp((len(buf)+g.Size()-1)/g.Size(), cacheLine)
	chunk := func(m *member, k int) Span { return Span{0, len(buf)}.piece(m.position, each).piece(k, g.chunk) }
	for _, m := range g.remote {
		m.stream.Send(chunk(m, 0).of(buf))
	}
	for k := 0; (k-1)*g.chunk < each; k++ {
		mine := chunk(g.self, k)
		for _, m := range g.remote {
			m.stream.Send(chunk(m, k+1).of(buf))
			m.receive(g.staged(m, mine.len()))
			if m.relayedByMe {
				m.receive(chunk(m, k-1).of(buf))
			}
		}
		if err := g.pump(receiving); err != nil {
			return err
		}
		for i := 0; i*blockBytes < mine.len(); i++ {
			block := mine.piece(i, blockBytes)
			g.reduce(block.of(buf), nil, g.Size(), 0, block, i*blockBytes)
			g.share(0, block)
		}
		for _, m := range g.remote {
			if m.relayedByMe {
				g.share(0, chunk(m, k-1))
			}
			if m.relaysMe {
				m.stream.Send(mine.of(buf))
			}
		}
	}
	return nil
}

// fold sends each contribution straight to the rank that owns its span, since partial sums per
// host would make the rounding depend on the placement.
func (g *Group) fold() error {
	c, contributors := g.comm, g.comm.call.arg
	if g.Rank() < contributors {
		for _, m := range g.remote {
			for i := range c.parts {
				m.stream.Send(c.parts[i].span(m).of(c.parts[i].full))
			}
		}
	}
	for i := range c.parts {
		p := &c.parts[i]
		mine := p.span(g.self)
		for k := 0; k*g.chunk < mine.len(); k++ {
			chunk := mine.piece(k, g.chunk)
			for _, m := range g.remote {
				if m.position < contributors {
					m.receive(g.staged(m, chunk.len()))
				}
			}
			if err := g.pump(receiving); err != nil {
				return err
			}
			dst := p.shard[k*g.chunk:][:chunk.len()]
			start := dst
			if c.call.first != 0 {
				start = nil
			}
			g.reduce(dst, start, contributors, i, chunk, 0)
		}
	}
	return nil
}

// gather sends each shard to every other host once.
func (g *Group) gather() error {
	c := g.comm
	for _, m := range g.remote {
		for i := range c.parts {
			p := &c.parts[i]
			if m.relaysMe {
				m.stream.Send(p.span(g.self).of(p.full))
			}
			if m.relayedByMe {
				m.receive(p.span(m).of(p.full))
			}
		}
	}
	if err := g.pump(receiving); err != nil {
		return err
	}
	for i := range c.parts {
		p := &c.parts[i]
		for _, m := range g.local {
			copy(p.span(m).of(p.full), g.view(m, i, p.span(m)))
		}
		for _, m := range g.remote {
			if m.relayedByMe {
				g.share(i, p.span(m))
			}
		}
	}
	return nil
}

func (g *Group) allToAll() {
	p := &g.comm.parts[0]
	for i := range g.members {
		if m := &g.members[i]; m.slot != nil {
			copy(p.span(m).of(p.shard), g.view(m, 0, p.span(g.self)))
		} else {
			m.stream.Send(p.span(m).of(p.full))
			m.receive(p.span(m).of(p.shard))
		}
	}
}
