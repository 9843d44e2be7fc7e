package trainer

import (
	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/trainer/data"
	"github.com/waypost/waypost/trainer/internal/exact"
)

// Any reports whether any rank says yes. All ranks must call it, between steps.
func (r *Replica) Any(yes bool) (bool, error) {
	votes := r.exchange.totals[:1]
	if votes[0] = 0; yes {
		votes[0] = 1
	}
	err := collectives.AllReduce(r.exchange.world, votes, collectives.Sum)
	return votes[0] > 0, err
}

// Validate returns the mean loss, without dropout, of the first validation.samples of a set. All
// ranks must call it, between steps. They ask giveUp before each round, and if it is true on any
// of them, all return at once with done false.
func (r *Replica) Validate(s *State, set *data.Reader, giveUp func() bool) (loss float64, done bool, err error) {
	p, x := r.plan, r.exchange
	d := p.deal(int(min(int64(p.Job.Validation.Samples), set.Len())))
	loader := set.Load(d.microBatch, func(round int64) data.Run {
		first, samples := d.hand(int(round), r.rank)
		return data.Run{Position: int64(first), Samples: samples}
	})
	defer loader.Close()

	var sum exact.Sum
	x.forget()
	for round := range d.rounds() {
		if stop, err := r.Any(giveUp()); stop || err != nil {
			return 0, false, err
		}
		if err := r.forward(s, loader, d, round, true); err != nil {
			return 0, false, err
		}
		r.addLoss(&sum)
	}
	copy(x.totals, sum[:])
	if err := collectives.AllReduce(x.world, x.totals[:exact.Size], collectives.Sum); err != nil {
		return 0, false, err
	}
	return (*exact.Sum)(x.totals).Value() / (float64(d.samples) * float64(p.Model.Sample().Targets)), true, nil
}
