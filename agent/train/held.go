package train

import (
	"slices"

	"github.com/waypost/waypost/agent/train/internal/protocol"
	"github.com/waypost/waypost/trainer"
)

// at returns what the seat holds of a step.
func (s *seat) at(step int64) (protocol.Stepped, bool) {
	i := slices.IndexFunc(s.held, func(held protocol.Stepped) bool { return held.At.Step == step })
	if i < 0 {
		return protocol.Stepped{}, false
	}
	return s.held[i], true
}

// completed returns the latest step that all of the pool's workers have written.
func (p *pool) completed() (protocol.Stepped, bool) {
	if p == nil {
		return protocol.Stepped{}, false
	}
	step := int64(-1)
	for i, s := range p.seats {
		if len(s.held) == 0 {
			return protocol.Stepped{}, false
		}
		if last := s.held[len(s.held)-1].At.Step; i == 0 || last < step {
			step = last
		}
	}
	return p.seats[0].at(step)
}

// holds reports whether a step is one of the last two of each worker, which alone can be whole. A
// worker overwrites its last but one only once every rank of the job has reported the last, so a
// step that some rank got no further than is whole wherever it is held.
func (p *pool) holds(step int64) bool {
	return !slices.ContainsFunc(p.seats, func(s *seat) bool {
		_, found := s.at(step)
		return !found || step < s.held[len(s.held)-1].At.Step-1
	})
}

// rewind makes a step that the pool holds the only one.
func (p *pool) rewind(step int64) {
	for _, s := range p.seats {
		held, _ := s.at(step)
		s.held = []protocol.Stepped{held}
	}
}

// forget marks the buffers as holding nothing, before they are written to.
func (p *pool) forget() {
	p.generation = 0 // what is loaded next says nothing of how far that one's workers got
	for _, s := range p.seats {
		s.held = nil
	}
}

// loaded records that the first buffer holds the state at a position.
func (p *pool) loaded(at trainer.Position) {
	for _, s := range p.seats {
		s.held = []protocol.Stepped{{At: at}}
	}
}
