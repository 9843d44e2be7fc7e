package state

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/statepb"
	"github.com/waypost/waypost/coordinator/internal/wire"
)

func (j job) short() bool { return len(j.Hosts) < int(j.Spec.MinHosts) }

func unready(host *statepb.Host) bool { return !host.Ready }

// assemble starts a generation if it can. It waits for every host that holds a lease to be ready,
// so one that has died is left out once its lease ends, at no cost in restarts.
func (j job) assemble() {
	switch {
	case j.short() && j.stopping():
		j.stopUnsaved()
	case j.short() || slices.ContainsFunc(j.Hosts, unready):
	case j.Generation != nil || len(j.Hosts) == int(j.Spec.MaxHosts) || j.wanted() > pb.Action_ACTION_SAVE:
		j.begin()
	}
}

func (j job) begin() {
	place := func(h *statepb.Host) int32 { return *cmp.Or(h.Host.NodeIndex, new(int32(math.MaxInt32))) }
	hosts := slices.Clone(j.Hosts)
	slices.SortStableFunc(hosts, func(a, b *statepb.Host) int { return cmp.Compare(place(a), place(b)) })
	next := &pb.Generation{Number: j.Generation.GetNumber() + 1, Reason: "start"}
	for i, host := range hosts {
		host.Member, host.Ready = new(int32(i)), false
		next.Members = append(next.Members, host.Host)
	}
	if j.Generation != nil {
		next.Reason = "regroup"
		if j.Failed {
			next.Reason, next.Cause = "restart", j.EndedBecause
		}
		next.Reason += absent(" without ", j.Generation.Members, next.Members) + absent(" with ", next.Members, j.Generation.Members)
	}
	j.Generation, j.Active, j.Failed, j.EndedBecause = next, true, false, ""
	j.Phase++
	j.touch()
	j.log("generation %d began on %s: %s", next.Number, names(hosts), next.Reason)
}

// absent names the hosts that are not among others, after a prefix, or is empty.
func absent(prefix string, hosts, others []*pb.Host) string {
	present := map[string]bool{}
	for _, host := range others {
		present[host.Incarnation] = true
	}
	var list []string
	for _, host := range hosts {
		if !present[host.Incarnation] {
			list = append(list, host.Name)
		}
	}
	if len(list) == 0 {
		return ""
	}
	return prefix + wire.List(list)
}

// endGeneration drops all that belongs to the generation. Notices and requests stay.
func (j job) endGeneration(because string) {
	if j.Round.GetAction() == pb.Action_ACTION_SAVE {
		j.SaveWanted = true
	}
	j.Active, j.EndedBecause, j.Round = false, because, nil
	j.Exchanges, j.DroppedKeys, j.ExchangeBytes = nil, nil, 0
	for _, host := range j.Hosts {
		host.Member, host.Answer, host.Completed, host.Finish = nil, nil, false, nil
	}
	j.Phase++
	j.touch()
}

func (j job) fail(cause string) {
	j.log("generation %d failed: %s", j.Generation.Number, cause)
	j.endGeneration(cause)
	j.Failed = true
	if j.Restarts++; j.Restarts > j.Spec.MaxRestarts {
		if j.Spec.MaxRestarts > 0 {
			cause = fmt.Sprintf("%s (%d failures with no new checkpoint between them; giving up)", cause, j.Restarts)
		}
		j.end(pb.Outcome_OUTCOME_FAILED, j.SavedStep, cause)
	}
}

func (j job) endIfFinished() {
	if slices.ContainsFunc(j.Hosts, func(h *statepb.Host) bool { return h.Member != nil && h.Finish == nil }) {
		return
	}
	var worst *pb.End
	step := int64(math.MinInt64)
	for _, host := range j.hostsWhere(isMember) {
		if step = max(step, host.Finish.Step); host.Finish.Outcome > worst.GetOutcome() {
			worst = host.Finish
		}
	}
	j.end(worst.GetOutcome(), step, worst.GetCause())
}

func (j job) end(outcome pb.Outcome, step int64, cause string) {
	j.End = &pb.End{Outcome: outcome, Step: step, Cause: cause}
	text := fmt.Sprintf("%s at step %d", outcomeWords[outcome], step)
	if cause != "" {
		text += ": " + cause
	}
	j.endGeneration(text)
	j.log("%s", text)
	j.Spec.Settings = nil
	if j.Generation != nil {
		j.Generation = &pb.Generation{Number: j.Generation.Number}
	}
}

// patience is how long the job may stay in its phase, or negative for no limit.
func (j job) patience() time.Duration {
	switch {
	case j.End != nil:
	case j.Generation == nil && j.short():
		return j.Spec.StartTimeout.AsDuration()
	case j.Generation == nil:
		return j.Spec.Settle.AsDuration()
	case !j.Active:
		return j.Spec.ReplaceTimeout.AsDuration()
	case j.Round != nil && !decided(j.Round):
		return j.Spec.AnswerTimeout.AsDuration()
	}
	return -1
}

func (j job) timeOut() {
	waited := j.patience()
	if j.Active {
		j.fail(fmt.Sprintf("no answer to a sync point for %v from %s", waited, names(j.hostsWhere(unanswered))))
		return
	}
	late := j.hostsWhere(unready)
	if len(j.Hosts)-len(late) >= int(j.Spec.MinHosts) {
		for _, host := range late {
			j.dismiss(host, pb.Outcome_OUTCOME_FAILED, j.SavedStep, fmt.Sprintf("host %s was not ready for the next generation after %v", host.Host.Name, waited))
		}
		j.begin()
		return
	}
	cause := fmt.Sprintf("waited %v for %d hosts; present: %s%s", waited, j.Spec.MinHosts, cmp.Or(names(j.Hosts), "none"), j.missing())
	if len(late) > 0 {
		cause += "; not ready: " + names(late)
	}
	if j.Failed {
		cause += "; after: " + j.EndedBecause
	}
	j.end(pb.Outcome_OUTCOME_FAILED, j.SavedStep, cause)
}

// missing says who is awaited: by index where all hosts claim one, or else by name or number.
func (j job) missing() string {
	if !j.short() {
		return ""
	}
	claimed := map[int32]bool{}
	var present []*pb.Host
	for _, host := range j.Hosts {
		if present = append(present, host.Host); host.Host.NodeIndex != nil {
			claimed[*host.Host.NodeIndex] = true
		}
	}
	if len(claimed) < max(1, len(j.Hosts)) {
		return fmt.Sprintf("; missing: %d more", int(j.Spec.MinHosts)-len(j.Hosts)) + absent("; gone: ", j.Generation.GetMembers(), present)
	}
	var indexes []string
	for index := range j.Spec.MaxHosts {
		if !claimed[index] {
			indexes = append(indexes, strconv.Itoa(int(index)))
		}
	}
	return "; missing: node index " + wire.List(indexes)
}

func names(hosts []*statepb.Host) string {
	var list []string
	for _, host := range hosts {
		list = append(list, host.Host.Name)
	}
	return wire.List(list)
}
