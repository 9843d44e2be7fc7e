package state

import (
	"fmt"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/statepb"
)

func isMember(h *statepb.Host) bool  { return h.Member != nil }
func isNoticed(h *statepb.Host) bool { return h.Notice != nil }

// A host that has finished answers and completes every round by that fact.
func unanswered(h *statepb.Host) bool { return isMember(h) && h.Finish == nil && h.Answer == nil }
func incomplete(h *statepb.Host) bool { return isMember(h) && h.Finish == nil && !h.Completed }

func decided(round *pb.Round) bool { return round != nil && round.Step != nil }

func (j job) stopping() bool { return j.Stop != pb.Action_ACTION_UNSPECIFIED }

func (j job) notice(host *statepb.Host, notice *pb.Notice) {
	notice = &pb.Notice{Source: fmt.Sprintf("%s on %s", notice.Source, host.Host.Name), Deadline: notice.Deadline}
	switch {
	case j.Active && !isMember(host) && !host.Host.Essential:
		j.dismiss(host, pb.Outcome_OUTCOME_PREEMPTED, j.SavedStep, notice.Source+", before it began to work")
	case sooner(host.Notice, notice) == notice:
		before := j.urgentNotice()
		host.Notice = notice
		j.log("notice: %s", notice.Source)
		if j.urgentNotice() != before {
			j.touch()
		}
	}
}

// sooner returns the notice with the earlier deadline, or else a, unless that is nil.
func sooner(a, b *pb.Notice) *pb.Notice {
	if a == nil || b.GetDeadline() != nil && (a.Deadline == nil || b.Deadline.AsTime().Before(a.Deadline.AsTime())) {
		return b
	}
	return a
}

func (j job) urgentNotice() *pb.Notice {
	notice := j.StopNotice
	for _, host := range j.Hosts {
		notice = sooner(notice, host.Notice)
	}
	return notice
}

// stopIfNoticed turns notices into a stop of the whole job once it cannot do without those hosts.
// The stop then outlives them.
func (j job) stopIfNoticed() {
	if j.stopping() {
		return
	}
	noticed := j.hostsWhere(isNoticed)
	essential := slices.ContainsFunc(noticed, func(h *statepb.Host) bool { return h.Host.Essential })
	if essential || len(noticed) > 0 && len(j.Hosts)-len(noticed) < int(j.Spec.MinHosts) {
		j.Stop, j.StopNotice = pb.Action_ACTION_PREEMPT, j.urgentNotice()
	}
}

func (m *Machine) steer(request *pb.SteerRequest) Result {
	j, ok := m.byName(request.Name)
	if !ok {
		return Result{Err: noJob(request.Name)}
	}
	if j.End != nil {
		return Result{Err: status.Errorf(codes.NotFound, "job %q is not running: %s", request.Name, j.EndedBecause)}
	}
	result := Result{JobID: j.Id, Round: j.LastRoundId + 1}
	if j.Round != nil && (!decided(j.Round) || j.stopping() && j.Round.Action > pb.Action_ACTION_SAVE) {
		result.Round = j.Round.Id
	}
	switch {
	case request.Action == pb.Action_ACTION_SAVE:
		j.SaveWanted = true
	case request.Action == pb.Action_ACTION_CANCEL && j.Stop == pb.Action_ACTION_CANCEL:
		j.end(pb.Outcome_OUTCOME_CANCELLED, j.SavedStep, "cancelled twice, so without waiting for a save")
	case request.Action > j.Stop:
		j.Stop = request.Action
		j.StopNotice = &pb.Notice{Source: "a request to " + actionWords[j.Stop], Deadline: j.StopNotice.GetDeadline()}
		j.log("%s", j.StopNotice.Source)
		j.touch()
	}
	j.advance()
	return result
}

// wanted is the action that a round opened now would have.
func (j job) wanted() pb.Action {
	switch {
	case j.stopping():
		return j.Stop
	case slices.ContainsFunc(j.Hosts, func(h *statepb.Host) bool { return isNoticed(h) || j.Active && h.Ready }):
		return pb.Action_ACTION_REGROUP
	case j.SaveWanted:
		return pb.Action_ACTION_SAVE
	}
	return pb.Action_ACTION_UNSPECIFIED
}

// advanceRound makes one move, if there is one. Rounds are replaced, never changed, since views share them.
func (j job) advanceRound() bool {
	round, wanted := j.Round, j.wanted()
	switch {
	case round == nil && wanted == pb.Action_ACTION_UNSPECIFIED:
		return false
	case round == nil:
		j.LastRoundId++
		j.Phase++
		j.Round = &pb.Round{Id: j.LastRoundId, Action: wanted}
	// Ranks run on past a decided save, so that cannot become a stop.
	case wanted > round.Action && (!decided(round) || round.Action != pb.Action_ACTION_SAVE):
		j.Round = &pb.Round{Id: round.Id, Action: wanted, Step: round.Step}
	case !decided(round) && !slices.ContainsFunc(j.Hosts, unanswered):
		j.Phase++
		j.Round, j.SaveWanted = &pb.Round{Id: round.Id, Action: round.Action, Step: new(j.highestAnswer())}, false
	case decided(round) && !slices.ContainsFunc(j.Hosts, incomplete):
		j.closeRound()
	default:
		return false
	}
	j.touch()
	return true
}

func (j job) highestAnswer() int64 {
	step := int64(math.MinInt64)
	for _, host := range j.hostsWhere(isMember) {
		if host.Answer != nil {
			step = max(step, *host.Answer)
		} else {
			step = max(step, host.Finish.Step)
		}
	}
	return step
}

func (j job) closeRound() {
	round, step := j.Round, j.Round.GetStep()
	j.LastRound, j.Round = round, nil
	for _, host := range j.Hosts {
		host.Answer, host.Completed = nil, false
	}
	switch round.Action {
	case pb.Action_ACTION_SAVE:
		j.log("sync point at step %d, to save", step)
	case pb.Action_ACTION_REGROUP:
		j.endGeneration(fmt.Sprintf("the hosts regroup at step %d", step))
		for _, host := range j.hostsWhere(isNoticed) {
			j.dismiss(host, pb.Outcome_OUTCOME_PREEMPTED, step, fmt.Sprintf("%s: it left at step %d", host.Notice.Source, step))
		}
	default:
		j.end(j.stopOutcome(), step, j.StopNotice.Source)
	}
}

// stopUnsaved ends a job that has to stop and has too few hosts to save.
func (j job) stopUnsaved() {
	j.end(j.stopOutcome(), j.SavedStep, fmt.Sprintf("%s, with too few hosts to save (%d of %d)", j.StopNotice.Source, len(j.Hosts), j.Spec.MinHosts))
}

func (j job) stopOutcome() pb.Outcome {
	if j.Stop == pb.Action_ACTION_CANCEL {
		return pb.Outcome_OUTCOME_CANCELLED
	}
	return pb.Outcome_OUTCOME_PREEMPTED
}
