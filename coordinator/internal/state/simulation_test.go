package state

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/statepb"
	"github.com/waypost/waypost/preemption"
)

var (
	firstSeed = flag.Uint64("first-seed", 0, "the simulation's first schedule")
	schedules = flag.Uint64("schedules", 10_000, "how many schedules to simulate")
)

// TestSimulation runs the real machine and gates under a seeded scheduler. Messages are delayed,
// reordered and repeated, views are late or skipped, leaders restart from snapshots, and notices,
// requests, failures, lost leases, deaths and new hosts arrive at any moment.
func TestSimulation(t *testing.T) {
	seen := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*schedules; seed++ {
		w := &world{t: t, seed: seed, Rand: rand.New(rand.NewPCG(seed, 0)), m: New(), seen: seen}
		w.run()
	}
	t.Log(seen)
	for _, event := range []string{"done", "preempted", "cancelled", "ACTION_SAVE", "ACTION_REGROUP", "ACTION_PREEMPT", "hold", "restart", "rejoin"} {
		if uint64(seen[event]) < *schedules/200 {
			t.Errorf("the schedules hardly cover %s", event)
		}
	}
}

type world struct {
	*rand.Rand
	t    *testing.T
	seed uint64
	seen map[string]int

	m                  *Machine
	minHosts, maxHosts int32
	last, skew         int64 // the last step, and how far a rank can get ahead
	hosts              []*simHost
	network            []*statepb.Command
	saved              int64  // where a new generation starts
	closedRound        uint64 // the last one checked
	promisedRound      uint64 // to a request
	stopAsked          bool
}

type simHost struct {
	name       string
	joined     bool
	dead       bool
	noticed    bool
	inFlight   *pb.View
	view       *pb.View
	generation uint64
	ranks      []*simRank
	sent       map[string]bool
}

type simRank struct {
	gate              *preemption.Gate
	boundary          int64
	passed, stopped   bool // it has left the boundary; it never will
	answered, decided uint64
	answer            int64
	round             *pb.Round // as decided
	synced            uint64
}

func (w *world) fatalf(format string, args ...any) {
	w.t.Fatalf("-first-seed %d -schedules 1: %s\n%v", w.seed, fmt.Sprintf(format, args...), w.m.state)
}

func (w *world) job() *statepb.Job { return w.m.state.Jobs[0] }

func (w *world) run() {
	w.minHosts = 1 + w.Int32N(3)
	w.maxHosts = w.minHosts + w.Int32N(3)
	w.last, w.skew = 3+w.Int64N(12), w.Int64N(3)
	w.deliver(w.addHost())
	for range w.minHosts - 1 + w.Int32N(w.maxHosts-w.minHosts+1) {
		w.network = append(w.network, w.addHost())
	}
	faults := 1 + w.IntN(6)
	for turn := 0; w.job().End == nil; turn++ {
		switch n := w.IntN(100); {
		case turn > 200_000:
			w.fatalf("the job hangs")
		case n == 0 && faults > 0:
			faults--
			w.fault()
		case n == 1 && w.job().Generation == nil && !(job{w.job(), w.m}).short():
			w.deliver(timeoutCommand(w.m))
		case n == 2 && w.IntN(20) == 0 && (job{w.job(), w.m}).short():
			if len(w.job().Hosts) == 0 {
				w.deliver(timeoutCommand(w.m))
			}
			w.network = append(w.network, w.addHost())
		case n == 3:
			for _, h := range w.job().Hosts { // a repeated rejoin can bring back a dead host
				if w.host(h.Host.Name).dead && w.IntN(10) == 0 {
					w.network = append(w.network, expireCommand(h.Host.Name))
				}
			}
		case n < 20 && len(w.network) > 0:
			i := w.IntN(len(w.network))
			if w.deliver(w.network[i]) && w.IntN(4) > 0 { // or else it arrives again
				w.network = slices.Delete(w.network, i, i+1)
			}
		default:
			if h := w.hosts[w.IntN(len(w.hosts))]; h.joined && !h.dead {
				w.turn(h)
			}
		}
	}
	w.checkEnd()
}

func (w *world) addHost() *statepb.Command {
	h := &simHost{name: fmt.Sprint("host", len(w.hosts)), sent: map[string]bool{}}
	w.hosts = append(w.hosts, h)
	join := joinCommand(h.name, w.minHosts, w.maxHosts)
	join.GetJoin().Spec.MaxRestarts = 100
	return join
}

func (w *world) host(name string) *simHost {
	return w.hosts[slices.IndexFunc(w.hosts, func(h *simHost) bool { return h.name == name })]
}

func (w *world) fault() {
	h := w.hosts[w.IntN(len(w.hosts))]
	send := func(command *statepb.Command) { w.network = append(w.network, command) }
	switch n := w.IntN(20); {
	case n < 6:
		send(steerCommand(fmt.Sprint(w.Uint64()), pb.Action_ACTION_SAVE))
	case n < 7:
		send(steerCommand("stop", pb.Action_ACTION_PREEMPT+pb.Action(w.IntN(2))))
	case n < 9:
		send(w.addHost())
	case n < 11:
		w.m = must(Decode(must(w.m.Encode())))
	case !h.joined || h.dead:
	case n < 16:
		send(reportCommand(h.name, 0, sigterm))
	case n < 17:
		send(reportCommand(h.name, h.generation, &failure{Cause: "crash"}))
	case n < 19:
		send(expireCommand(h.name)) // though it lives
	default:
		h.dead = true
		send(expireCommand(h.name))
		send(w.addHost())
	}
}

// deliver applies a command and checks what it brought about. It returns false for one to be retried.
func (w *world) deliver(command *statepb.Command) bool {
	var before *pb.Generation
	if len(w.m.state.Jobs) > 0 {
		before = w.job().Generation
	}
	if join := command.GetJoin(); join != nil && join.JobId == 0 && len(w.m.state.Jobs) > 0 && len(w.job().Hosts) == 0 {
		return false // it would start another job
	}
	result := w.m.Apply(command)
	switch {
	case result.Err != nil:
		return command.GetJoin() == nil
	case command.GetJoin().GetJobId() != 0: // as a session does
		h := w.host(command.GetJoin().Host.Name)
		h.joined = true
		if clear(h.sent); h.noticed {
			w.m.Apply(reportCommand(h.name, 0, sigterm))
		}
		w.seen["rejoin"]++
	case command.GetJoin() != nil:
		w.host(command.GetJoin().Host.Name).joined = true
	case command.GetReport().GetNotice() != nil:
		w.host(command.GetReport().Session.Incarnation).noticed = true
	case command.GetSteer() != nil:
		w.promisedRound = max(w.promisedRound, result.Round)
		w.stopAsked = w.stopAsked || command.GetSteer().Action != pb.Action_ACTION_SAVE
	}
	if round := w.job().LastRound; round.GetId() > w.closedRound {
		w.closedRound, w.saved = round.Id, *round.Step
		w.seen[round.Action.String()]++
		for _, member := range before.GetMembers() {
			for _, r := range w.host(member.Name).ranks {
				atEnd := *round.Step == w.last && r.boundary == w.last
				if r.synced != round.Id && !atEnd || round.Action != pb.Action_ACTION_SAVE && r.boundary != *round.Step {
					w.fatalf("round %v closed with a rank of %s at %d", round, member.Name, r.boundary)
				}
			}
		}
	}
	return true
}

// turn lets a host's network, its agent or one of its ranks make one move.
func (w *world) turn(h *simHost) {
	once := func(what string, generation uint64, change any) {
		if key := fmt.Sprint(what, generation); !h.sent[key] {
			h.sent[key] = true
			w.network = append(w.network, reportCommand(h.name, generation, change))
		}
	}
	switch n := w.IntN(10); {
	case n == 0:
		h.inFlight = w.m.View(sessionOf(h.name), 0, 0)
	case n == 1 && h.inFlight != nil:
		w.show(h, h.inFlight)
	case h.view.GetEnd().GetMayRejoin():
		w.network, h.view, h.inFlight = append(w.network, rejoinCommand(h.name, w.minHosts, w.maxHosts)), nil, nil
		h.joined = false
	case h.view == nil || h.view.End != nil:
	case !h.view.Active || h.generation != h.view.Generation.Number:
		once("ready", h.view.Generation.GetNumber(), ready{})
	case n < 7:
		w.train(h, h.ranks[w.IntN(len(h.ranks))])
	case all(h, func(r *simRank) bool { return r.boundary == w.last && r.stopped }):
		once("finish", h.generation, &pb.End{Outcome: pb.Outcome_OUTCOME_DONE, Step: w.last})
	case h.view.Round != nil:
		round, r := h.view.Round, h.ranks[w.IntN(len(h.ranks))]
		switch {
		case r.answered != round.Id:
			r.answered, r.answer = round.Id, r.gate.Answer(round.Id)
			if r.answer > r.boundary+1 {
				w.fatalf("a rank at %d answers %d", r.boundary, r.answer)
			}
		case !decided(round) && all(h, func(r *simRank) bool { return r.answered == round.Id }):
			highest := slices.MaxFunc(h.ranks, func(a, b *simRank) int { return int(a.answer - b.answer) })
			once(fmt.Sprint("answer", round.Id, "in"), h.generation, &answer{Round: round.Id, Step: highest.answer})
		case decided(round) && r.decided != round.Id:
			r.decided, r.round = round.Id, round
			r.gate.Decide(round.Id, *round.Step)
		case round.GetStep() < w.last && all(h, func(r *simRank) bool { return r.synced == round.Id }):
			once(fmt.Sprint("complete", round.Id, "in"), h.generation, complete(round.Id))
		}
	}
}

func all(h *simHost, holds func(*simRank) bool) bool {
	return !slices.ContainsFunc(h.ranks, func(r *simRank) bool { return !holds(r) })
}

func (w *world) show(h *simHost, view *pb.View) {
	h.view = view
	if !view.Active || view.Generation.Number == h.generation || !slices.ContainsFunc(view.Generation.Members, func(m *pb.Host) bool { return m.Name == h.name }) {
		return
	}
	if view.Generation.Cause != "" {
		w.seen["restart"]++
	}
	h.generation, h.ranks = view.Generation.Number, nil
	for range 1 + w.IntN(3) {
		r := &simRank{gate: preemption.NewGate(w.saved), boundary: w.saved}
		r.gate.EndAt(w.last)
		h.ranks = append(h.ranks, r)
	}
}

// train takes a rank through its gate, or through a step, which waits for the others as a collective does.
func (w *world) train(h *simHost, r *simRank) {
	switch {
	case r.stopped:
	case r.passed:
		for _, member := range h.view.Generation.Members {
			other := w.host(member.Name)
			if other.generation != h.generation || !all(other, func(o *simRank) bool {
				return o.boundary+w.skew > r.boundary || o.boundary+w.skew == r.boundary && o.passed
			}) {
				return
			}
		}
		r.boundary, r.passed = r.boundary+1, false
	default:
		switch r.gate.Check(r.boundary) {
		case preemption.Hold:
			w.seen["hold"]++
			return
		case preemption.Sync:
			if r.boundary != *r.round.Step {
				w.fatalf("a rank of %s syncs at %d in round %v", h.name, r.boundary, r.round)
			}
			r.synced, r.stopped = r.round.Id, r.round.Action != pb.Action_ACTION_SAVE
		}
		r.passed, r.stopped = !r.stopped, r.stopped || r.boundary == w.last
	}
}

// checkEnd makes sure that nothing asked for was dropped. Only the last step's save, or a lack of
// hosts, may stand in for a sync point.
func (w *world) checkEnd() {
	j := w.job()
	w.seen[outcomeWords[j.End.Outcome]]++
	noticed := slices.ContainsFunc(w.hosts, func(h *simHost) bool { return h.noticed })
	switch j.End.Outcome {
	case pb.Outcome_OUTCOME_DONE:
		pending := w.stopAsked || w.promisedRound > w.closedRound
		for _, host := range j.Hosts {
			pending = pending || w.host(host.Host.Name).noticed
		}
		if j.End.Step != w.last || pending && j.LastRoundId == w.closedRound {
			w.fatalf("done, with a request or notice that opened no round")
		}
	case pb.Outcome_OUTCOME_FAILED:
		if len(j.Hosts) > 0 {
			w.fatalf("failed with hosts left")
		}
	default:
		saved := j.LastRound.GetAction() >= pb.Action_ACTION_PREEMPT && j.End.Step == j.LastRound.GetStep()
		if !noticed && !w.stopAsked || !saved && len(j.Hosts) >= int(w.minHosts) {
			w.fatalf("stopped unasked or unsaved")
		}
	}
}
