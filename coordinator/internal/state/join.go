package state

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/statepb"
)

func (m *Machine) join(request *pb.JoinRequest) Result {
	if request.JobId != 0 {
		return m.rejoin(request)
	}
	spec, host := request.Spec, request.Host
	for _, stored := range m.state.Jobs {
		if j := (job{stored, m}); j.Spec.Name == spec.Name && (j.host(host.Incarnation) != nil || j.departure(host.Incarnation) != nil) {
			return Result{JobID: j.Id}
		}
	}
	j, ok := m.byName(spec.Name)
	if ok && j.End == nil && len(j.Hosts) == 0 {
		j.end(pb.Outcome_OUTCOME_FAILED, j.SavedStep, "all of its hosts were lost, and the job was started again")
	}
	if !ok || j.End != nil {
		if m.Running() >= maxRunningJobs {
			return Result{Err: status.Errorf(codes.ResourceExhausted, "the coordinator already runs %d jobs, its limit", maxRunningJobs)}
		}
		j = m.newJob(spec)
	} else if refusal := j.admit(spec, host); refusal.Err != nil {
		return refusal
	}
	j.add(&statepb.Host{Host: host, Ready: true})
	return Result{JobID: j.Id}
}

// rejoin takes back a host that lost its lease, if its place is still free.
func (m *Machine) rejoin(request *pb.JoinRequest) Result {
	j, ok := m.byID(request.JobId)
	if !ok {
		return Result{Err: noJob(request.Spec.Name)}
	}
	if host := request.Host; j.End == nil && j.departure(host.Incarnation).GetMayRejoin() {
		if refusal := j.admit(request.Spec, host); refusal.Err != nil {
			return refusal
		}
		j.Departures = slices.DeleteFunc(j.Departures, func(d *statepb.Departure) bool { return d.Incarnation == host.Incarnation })
		j.log("host %s is back", host.Name)
		j.add(&statepb.Host{Host: host, Ready: j.Generation == nil})
	}
	return Result{JobID: j.Id}
}

func (j job) add(host *statepb.Host) {
	if j.Hosts = append(j.Hosts, host); j.Generation == nil && !j.short() {
		j.Phase++ // settle anew
	}
	j.advance()
}

// newJob also forgets the oldest ended jobs, once their hosts have gone.
func (m *Machine) newJob(spec *pb.Spec) job {
	excess := len(m.state.Jobs) - m.Running() - maxEndedJobs
	m.state.Jobs = slices.DeleteFunc(m.state.Jobs, func(j *statepb.Job) bool {
		forget := excess > 0 && j.End != nil && len(j.Hosts) == 0
		if forget {
			excess--
		}
		return forget
	})
	m.state.LastJobId++
	j := job{&statepb.Job{Id: m.state.LastJobId, Spec: spec, Started: m.now, Version: 1}, m}
	m.state.Jobs = append(m.state.Jobs, j.Job)
	return j
}

// admit refuses a host that does not fit in. If what is in its way is about to go, it may try again.
func (j job) admit(spec *pb.Spec, host *pb.Host) Result {
	refuse := func(blockers []*statepb.Host, format string, args ...any) Result {
		result := Result{JobID: j.Id, Err: status.Errorf(codes.AlreadyExists, format, args...)}
		for _, blocker := range blockers {
			if blocker.Notice != nil || j.stopping() {
				return Result{JobID: j.Id, Err: status.Errorf(codes.Aborted, format, args...)}
			}
			result.Blockers = append(result.Blockers, blocker.Host.Incarnation)
		}
		return result
	}
	first := j.Hosts[:min(1, len(j.Hosts))]
	if j.stopping() {
		return refuse(first, "the job is stopping")
	}
	if key, theirs, ours := differ(j.Spec, spec); key != "" {
		return refuse(first, "the job is already running, on host %s, with other settings: %s is %.200q there and %.200q here",
			names(first), key, theirs, ours)
	}
	claimants := j.hostsWhere(func(h *statepb.Host) bool {
		return host.NodeIndex != nil && h.Host.NodeIndex != nil && *h.Host.NodeIndex == *host.NodeIndex
	})
	if len(claimants) > 0 {
		return refuse(claimants, "node index %d is held by host %s, which is alive: give each host its own index", *host.NodeIndex, claimants[0].Host.Name)
	}
	if len(j.Hosts) >= int(j.Spec.MaxHosts) {
		return refuse(j.Hosts, "the job is already running with all of its hosts (%s): stop it, or choose another job name", names(j.Hosts))
	}
	return Result{}
}

// differ returns the first setting on which two specs disagree.
func differ(a, b *pb.Spec) (key, inA, inB string) {
	if a.Output != b.Output {
		return "the output", a.Output, b.Output
	}
	if a.MinHosts != b.MinHosts || a.MaxHosts != b.MaxHosts {
		return "the number of hosts", fmt.Sprintf("%d:%d", a.MinHosts, a.MaxHosts), fmt.Sprintf("%d:%d", b.MinHosts, b.MaxHosts)
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a.Settings)), maps.Keys(b.Settings))
	slices.Sort(keys)
	for _, key := range keys {
		if a.Settings[key] != b.Settings[key] {
			return "setting " + key, a.Settings[key], b.Settings[key]
		}
	}
	return "", "", ""
}

func (j job) departure(incarnation string) *pb.End {
	for _, departure := range j.Departures {
		if departure.Incarnation == incarnation {
			return departure.End
		}
	}
	return nil
}

// dismiss takes a host out of the job. A running generation that it is in must end too.
func (j job) dismiss(host *statepb.Host, outcome pb.Outcome, step int64, cause string) {
	end := j.End
	if end == nil {
		end = &pb.End{Outcome: outcome, Step: step, Cause: cause, Dismissed: true}
		j.log("%s", cause)
		j.touch()
	}
	if j.Generation == nil && !j.short() {
		j.Phase++
	}
	j.Hosts = slices.DeleteFunc(j.Hosts, func(h *statepb.Host) bool { return h == host })
	j.Departures = appendLatest(j.Departures, &statepb.Departure{Incarnation: host.Host.Incarnation, End: end}, 2*int(j.Spec.MaxHosts)+16)
}

// lose handles a host that went without being asked to. One that only fell silent may come back, so
// the job waits for it even with no host left.
func (j job) lose(host *statepb.Host, cause string, silent bool) {
	if j.dismiss(host, pb.Outcome_OUTCOME_FAILED, j.SavedStep, cause); j.End != nil {
		return
	}
	j.departure(host.Host.Incarnation).MayRejoin = silent
	switch {
	case j.stopping() && j.short():
		j.stopUnsaved()
	case !silent && (len(j.Hosts) == 0 || host.Host.Essential):
		if j.Failed && !j.Active && j.EndedBecause != cause {
			cause = j.EndedBecause + "; then " + cause
		}
		j.end(pb.Outcome_OUTCOME_FAILED, j.SavedStep, cause)
	case host.Member != nil:
		j.fail(cause)
	}
}
