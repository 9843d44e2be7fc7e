package state

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/statepb"
)

var (
	outcomeWords = map[pb.Outcome]string{
		pb.Outcome_OUTCOME_DONE:      "done",
		pb.Outcome_OUTCOME_PREEMPTED: "preempted",
		pb.Outcome_OUTCOME_CANCELLED: "cancelled",
		pb.Outcome_OUTCOME_FAILED:    "failed",
	}
	actionWords = map[pb.Action]string{pb.Action_ACTION_PREEMPT: "preempt", pb.Action_ACTION_CANCEL: "cancel"}
)

func noJob(name string) error {
	return status.Errorf(codes.NotFound, "no job is named %q: `waypost job ls` lists them", name)
}

// View returns a host's view, or nil if it still has the given version. It leaves out the members of
// the given generation.
func (m *Machine) View(session *pb.Session, version, generation uint64) *pb.View {
	j, ok := m.byID(session.GetJobId())
	if !ok || j.host(session.Incarnation) == nil {
		end := &pb.End{Outcome: pb.Outcome_OUTCOME_FAILED, Cause: "the coordinator no longer knows this host", Dismissed: true}
		if ok {
			end = cmp.Or(j.departure(session.Incarnation), end)
		}
		if end.MayRejoin && j.End != nil {
			end = &pb.End{Outcome: j.End.Outcome, Step: j.End.Step, Cause: j.End.Cause, Dismissed: true}
		}
		if ok && version == j.Version && !end.Dismissed {
			return nil
		}
		return &pb.View{Version: j.GetVersion(), End: end}
	}
	if version == j.Version {
		return nil
	}
	view := &pb.View{Version: j.Version, Generation: j.Generation, Active: j.Active, EndedBecause: j.EndedBecause, Round: j.Round, End: j.End}
	if j.End == nil {
		view.Notice = j.urgentNotice()
	}
	if j.Generation.GetNumber() == generation {
		view.Generation = &pb.Generation{Number: generation}
	}
	return view
}

// Holds reports whether a host holds a lease, and gives its name.
func (m *Machine) Holds(session *pb.Session) (name string, ok bool) {
	_, host := m.session(session)
	return host.GetHost().GetName(), host != nil
}

// Members returns the id of the latest job of that name, and the members of its latest generation
// that still hold a lease.
func (m *Machine) Members(name string) (id uint64, members []*pb.Host, err error) {
	j, ok := m.byName(name)
	if !ok {
		return 0, nil, noJob(name)
	}
	for _, member := range j.Generation.GetMembers() {
		if j.host(member.Incarnation) != nil {
			members = append(members, member)
		}
	}
	if len(members) == 0 {
		return 0, nil, status.Errorf(codes.NotFound, "job %q has no running host", name)
	}
	return j.Id, members, nil
}

// Ended reports whether a job has ended, and whether all its hosts have gone too.
func (m *Machine) Ended(id uint64) (ended, empty bool) {
	j, ok := m.byID(id)
	return !ok || j.End != nil, len(j.GetHosts()) == 0
}

// Running counts the jobs that have not ended.
func (m *Machine) Running() (count int) {
	for _, j := range m.state.Jobs {
		if j.End == nil {
			count++
		}
	}
	return count
}

// Unsettled names the jobs that are serving a notice, or that have ended and still have hosts to tell.
func (m *Machine) Unsettled() (names []string) {
	for _, stored := range m.state.Jobs {
		if j := (job{stored, m}); len(j.Hosts) > 0 && (j.End != nil || j.urgentNotice() != nil) {
			names = append(names, j.Spec.Name)
		}
	}
	return names
}

// Timer is what the leader has to time for a job.
type Timer struct {
	JobID, Phase uint64
	Patience     time.Duration // for this phase; negative for no limit
	Lease        time.Duration
	Incarnations []string
}

// Timers returns one for each job.
func (m *Machine) Timers() []Timer {
	timers := make([]Timer, len(m.state.Jobs))
	for i, j := range m.state.Jobs {
		timers[i] = Timer{JobID: j.Id, Phase: j.Phase, Patience: job{j, m}.patience(), Lease: j.Spec.Lease.AsDuration()}
		for _, host := range j.Hosts {
			timers[i].Incarnations = append(timers[i].Incarnations, host.Host.Incarnation)
		}
	}
	return timers
}

// Jobs describes all jobs, without hosts and history.
func (m *Machine) Jobs() (jobs []*pb.Job) {
	for _, j := range m.state.Jobs {
		jobs = append(jobs, job{j, m}.summary())
	}
	return jobs
}

// Job describes the latest job of that name in full.
func (m *Machine) Job(name string) (*pb.Job, error) {
	j, ok := m.byName(name)
	if !ok {
		return nil, noJob(name)
	}
	described := j.summary()
	described.History = slices.Clone(j.History)
	hosts := slices.Clone(j.Hosts)
	place := func(h *statepb.Host) int32 { return *cmp.Or(h.Member, new(int32(maxHosts))) }
	slices.SortStableFunc(hosts, func(a, b *statepb.Host) int { return cmp.Compare(place(a), place(b)) })
	for _, host := range hosts {
		described.Hosts = append(described.Hosts, &pb.HostStatus{Host: host.Host, State: j.hostState(host), Notice: host.Notice})
	}
	return described, nil
}

func (j job) summary() *pb.Job {
	summary := &pb.Job{
		Id: j.Id, Name: j.Spec.Name, Output: j.Spec.Output, State: "running", Started: j.Started,
		Generation: j.Generation.GetNumber(), HostCount: int32(len(j.Hosts)), Step: j.SavedStep,
		Round: j.Round, LastRound: j.LastRound, LastCheckpoint: j.m.lastCheckpoint(j.Spec.Output), End: j.End,
	}
	switch {
	case j.End != nil:
		summary.State, summary.Step = outcomeWords[j.End.Outcome], j.End.Step
	case j.stopping():
		summary.State = "stopping"
	case j.Generation == nil:
		summary.State = "starting"
	case !j.Active:
		summary.State = "recovering"
	}
	return summary
}

func (j job) hostState(host *statepb.Host) string {
	switch {
	case j.End != nil:
		return "leaving"
	case host.Finish != nil:
		return "finished"
	case host.Ready:
		return "joining"
	case !j.Active:
		return "winding up"
	case j.Round != nil && unanswered(host):
		return "yet to answer"
	case decided(j.Round) && incomplete(host):
		return "yet to save"
	}
	return "running"
}
