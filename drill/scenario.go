package drill

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
)

const (
	// stepsPerFault is the room that any fault needs: to meet a save, and to catch up.
	stepsPerFault = 8
	chaosFaults   = 8
	soakFaults    = 1000
	maxFaults     = 100_000
)

// A Scenario is a run of the job under faults.
type Scenario struct {
	Name, Description string

	faults []*fault // in order; nil for a random mix
}

// Scenarios lists all, in the order in which they run.
func Scenarios() []Scenario {
	return []Scenario{
		{"preempt-one", "SIGTERM to one worker, then a resume", []*fault{preemptOne}},
		{"preempt-all", "SIGTERM to the agent and all workers at once, then a resume", []*fault{preemptAll}},
		{"preempt-twice", "a second SIGTERM during the first one's save; after the resume, another", []*fault{preemptInSave, preemptOne}},
		{"kill-worker", "SIGKILL to one worker, during a step", []*fault{killWorker}},
		{"kill-during-save", "SIGKILL to the whole host during a save, and to one worker during another", []*fault{killHostInSave, killWorkerInSave}},
		{"kill-leader", "SIGKILL to the leader of a three-node coordinator, and SIGTERM to a worker before it has another", []*fault{preemptLeaderless}},
		{"stall-worker", "SIGSTOP to one worker, during a step", []*fault{stallWorker}},
		{"resize", "SIGTERM, then a resume on another mesh and number of workers", []*fault{resize}},
		{"corrupt-latest", "SIGTERM, one bit flipped in the newest checkpoint, then a resume", []*fault{corruptLatest}},
		{"flaky-storage", "a preemption, a resume and a save, on storage that stumbles", []*fault{flakyPreempt, flakySave}},
		{"disk-full", "ENOSPC for every write of a save", []*fault{diskFull}},
		{"chaos", "a random mix of faults, which the seed replays", nil},
		{soak, "a long mix that also checks memory, descriptors and disk; only by name", nil},
	}
}

const soak = "soak"

func choose(names []string) ([]Scenario, error) {
	all := Scenarios()
	var known []string
	for _, s := range all {
		known = append(known, s.Name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("no scenario is named %q; there are %s", name, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(all, func(s Scenario) bool {
		return !slices.Contains(names, s.Name) && (len(names) > 0 || s.Name == soak)
	}), nil
}

// count returns how many faults a job should have room for. All scenarios of the default drill
// give the same number, so that one run alone meets the same job.
func (s Scenario) count(asked int) int {
	if s.Name == soak {
		return cmp.Or(asked, soakFaults)
	}
	return cmp.Or(asked, chaosFaults)
}

// A blow is a fault in a schedule.
type blow struct {
	*fault
	step   int64
	victim int     // modulo the number of workers
	phase  float64 // how far into the step, from 0 to 1
	// clustered says that the job uses a three-node coordinator from its next launch on.
	clustered bool
	// sampled says that the job's resources are measured first.
	sampled bool
}

// schedule is a function of the seed, the scenario's name and the baseline's steps.
func (d *drill) schedule(s Scenario) ([]blow, error) {
	random, last := rand.New(rand.NewPCG(d.Seed, xxh3.HashString(s.Name))), d.baseline.last
	count := len(s.faults)
	if count == 0 {
		count = s.count(d.Faults)
		room := int(last / stepsPerFault)
		if count > room && (d.Faults != 0 || s.Name == soak) {
			return nil, fmt.Errorf("%d faults need a job of %d steps, and this one has %d", count, count*stepsPerFault, last)
		}
		count = min(count, room)
	}
	// A soak's first agent lives through three quarters of it, so that a leak has time to show.
	steady := 0
	if s.Name == soak {
		if steady = count * 3 / 4; steady < minSamples {
			return nil, fmt.Errorf("a soak needs at least %d faults", minSamples*4/3)
		}
	}
	blows := make([]blow, count)
	at := func(i int) int64 { return last * int64(i+1) / int64(count+1) }
	for i := range blows {
		b := &blows[i]
		*b = blow{step: at(i), victim: random.IntN(1 << 20), phase: random.Float64(), sampled: i < steady}
		switch {
		case s.faults != nil:
			b.fault = s.faults[i]
			b.clustered = b.leader
		case steady > 0 && i == steady:
			b.fault, b.clustered = preemptOne, true // to move to the cluster
		default:
			b.step -= random.Int64N((at(i)-at(i-1))/4 + 1)
			b.fault = d.draw(random, b.step, at(i+1), i < steady)
			b.clustered = i >= steady
		}
	}
	return blows, nil
}

// draw picks a fault that can strike at step and be over by next. A steady one leaves the agent running.
func (d *drill) draw(random *rand.Rand, step, next int64, steady bool) *fault {
	save, saves := d.baseline.nextSave(step)
	var bag []*fault
	for _, f := range faults {
		switch {
		case f.inSave && (!saves || save+afterSave > next || save == d.baseline.last):
		case steady && (f.relaunches || f.leader):
		case f == resize && d.isScript(): // it would end the comparison of bits
		default:
			bag = append(bag, slices.Repeat([]*fault{f}, f.weight)...)
		}
	}
	return bag[random.IntN(len(bag))]
}

// nextSave returns the first step from step on that every run saves.
func (b baseline) nextSave(step int64) (int64, bool) {
	i, _ := slices.BinarySearch(b.saves, step)
	if i == len(b.saves) {
		return 0, false
	}
	return b.saves[i], true
}
