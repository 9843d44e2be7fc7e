package collectives

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/waypost/waypost/collectives/internal/elem"
	"github.com/waypost/waypost/internal/shm"
)

// A request is a call with this rank's arguments.
type request struct {
	call
	group    *Group
	buf, dst []byte
	list     []Part
}

// A part is a Part of any element type. Every call is made of them.
type part struct {
	full, shard []byte
	spans       []Span
	size        int // of an element
}

// span returns a member's share, in bytes.
func (p *part) span(m *member) Span {
	return Span{p.spans[m.position].Start * p.size, p.spans[m.position].End * p.size}
}

func (c *Comm) run(r *request, inBackground bool) error {
	c.calling.Lock()
	defer c.calling.Unlock()
	if c.closed.Load() {
		return ErrClosed
	}
	raceSync()
	defer raceSync()
	c.deadline, c.inBackground = 0, inBackground
	r.call.group, r.ranks = r.group.id, uint32(r.group.Size())
	err := c.failure()
	for at := 0; err == nil && at < max(len(r.list), 1); at += batchSize {
		c.call = r.call
		if err = c.prepare(r, at); err != nil {
			err = c.fail(newError(Mismatch, c.self.rank, []int{c.self.rank}, "rank %d called %v, but %v", c.self.rank, r.call, err))
		} else {
			err = r.group.round(at == 0)
		}
	}
	if err != nil {
		return fmt.Errorf("rank %d in %v: %w", c.self.rank, r.call, err)
	}
	c.self.slot.steps.Add(1)
	return nil
}

// prepare checks this rank's arguments and sets c.parts to the batch that starts at the given part.
func (c *Comm) prepare(r *request, at int) error {
	g := r.group
	c.parts = c.parts[:0]
	switch {
	case r.op > elem.Max:
		return errors.New("there is no such reduction")
	case r.kind == broadcast && (r.arg < 0 || r.arg >= g.Size()), r.arg < 0, r.arg > g.Size():
		return fmt.Errorf("its group has %d ranks", g.Size())
	case r.kind == barrier:
		return nil
	case r.kind != gather && r.kind != fold:
		return c.prepareBuffer(r)
	}
	for i := at; i < min(at+batchSize, len(r.list)); i++ {
		p := &r.list[i]
		if err := c.preparePart(g, part{shm.Bytes(p.Full), shm.Bytes(p.Shard), p.Spans, 4}); err != nil {
			return fmt.Errorf("in part %d %w", i, err)
		}
	}
	return nil
}

func (c *Comm) prepareBuffer(r *request) error {
	g := r.group
	for i := range g.spans {
		if r.kind != broadcast {
			g.spans[i] = g.Span(r.elements, i)
		} else if g.spans[i] = (Span{}); i == r.arg {
			g.spans[i].End = r.elements
		}
	}
	p := part{full: r.buf, spans: g.spans, size: r.dtype.Size()}
	p.shard = p.span(g.self).of(p.full)
	if r.kind == allToAll {
		switch p.shard = r.dst; {
		case r.elements%g.Size() != 0:
			return fmt.Errorf("that cannot be cut into %d equal blocks", g.Size())
		case len(r.dst) != len(r.buf):
			return fmt.Errorf("dst has %d elements", len(r.dst)/p.size)
		case addresses(r.dst).overlaps(addresses(r.buf)):
			return errors.New("dst overlaps src")
		}
	}
	return c.addPart(p)
}

func (c *Comm) preparePart(g *Group, p part) error {
	if len(p.spans) != g.Size() {
		return fmt.Errorf("there are %d spans for %d ranks", len(p.spans), g.Size())
	}
	mine, elements := p.spans[g.Rank()], len(p.full)/p.size
	shared := -1
	c.call.spans = c.call.spans.with(elements)
	for rank, span := range p.spans {
		if span.Start < 0 || span.Start > span.End || span.End > elements {
			return fmt.Errorf("span %d is %v and Full has %d elements", rank, span, elements)
		}
		if rank != g.Rank() && span.overlaps(mine) {
			shared = rank
		}
		c.call.spans = c.call.spans.with(span.Start).with(span.End)
	}
	inPlace := addresses(p.shard).overlaps(addresses(p.full))
	switch {
	case len(p.shard) != mine.len()*p.size:
		return fmt.Errorf("its span is %v and Shard has %d elements", mine, len(p.shard)/p.size)
	case inPlace && addresses(p.shard) != addresses(p.span(g.self).of(p.full)):
		return errors.New("its Shard lies in Full, outside its own span")
	case shared >= 0 && (inPlace || c.call.kind == gather):
		return fmt.Errorf("its span %v overlaps span %d, %v", mine, shared, p.spans[shared])
	}
	return c.addPart(p)
}

func (c *Comm) addPart(p part) error {
	offset := 0
	if len(p.full) > 0 {
		offset = addresses(p.full).Start - addresses(c.memory).Start
		if offset < c.arena.Start || offset+len(p.full) > c.arena.End {
			return errors.New("the buffer is not from this rank's Alloc")
		}
	}
	if shown := &c.self.slot.offsets[len(c.parts)]; *shown != offset {
		*shown = offset
	}
	c.parts = append(c.parts, p)
	return nil
}

func addresses(b []byte) Span {
	start := int(uintptr(unsafe.Pointer(unsafe.SliceData(b))))
	return Span{start, start + len(b)}
}
