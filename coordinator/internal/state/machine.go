// Package state is the coordinator's state machine: jobs, hosts, generations, rounds, exchanges and
// the catalog. It has no clock, randomness or I/O, so equal commands give equal states.
//
// The caller serialises Apply with all other calls, and owns time: it proposes a host's expiry when
// the lease has run out, and a timeout when a job has stayed in a phase for as long as Timers says.
// What the queries return is never changed afterwards.
package state

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/statepb"
)

// Machine is the replicated state.
type Machine struct {
	state    *statepb.State
	receipts map[string]*statepb.Receipt
	byURL    map[string]*pb.Checkpoint
	byOutput map[string][]*pb.Checkpoint // by sequence

	// For the command being applied.
	now     *timestamppb.Timestamp
	changed []Topic
}

// Topic is something that a call can wait for: a job's view, one of its exchanges, or, as the zero
// value, the catalog.
type Topic struct {
	Job uint64
	Key string
}

// Result is what a command did.
type Result struct {
	JobID, Round uint64
	Err          error // a gRPC status
	// Blockers are set when a join is refused: the refusal holds only if they are all alive.
	Blockers []string
	Changed  []Topic
}

// job is a stored job within its machine.
type job struct {
	*statepb.Job
	m *Machine
}

// New returns an empty machine.
func New() *Machine { return index(&statepb.State{}) }

func index(state *statepb.State) *Machine {
	m := &Machine{
		state: state, receipts: map[string]*statepb.Receipt{},
		byURL: make(map[string]*pb.Checkpoint, len(state.Catalog)), byOutput: map[string][]*pb.Checkpoint{},
	}
	for _, receipt := range state.Receipts {
		m.receipts[receipt.RequestId] = receipt
	}
	for _, entry := range state.Catalog {
		m.indexEntry(entry)
	}
	return m
}

// Apply runs a command that has passed Validate, and keeps parts of it.
func (m *Machine) Apply(command *statepb.Command) (result Result) {
	m.now, m.changed = command.Time, nil
	switch change := command.Change.(type) {
	case *statepb.Command_Join:
		result = m.join(change.Join)
	case *statepb.Command_Report:
		result.Err = m.report(change.Report)
	case *statepb.Command_Steer:
		result = m.once(change.Steer.RequestId, func() Result { return m.steer(change.Steer) })
	case *statepb.Command_Catalog:
		result = m.once(change.Catalog.RequestId, func() Result { return m.updateCatalog(change.Catalog) })
	case *statepb.Command_Expire:
		if j, host := m.session(change.Expire); host != nil {
			j.lose(host, fmt.Sprintf("host %s is lost: no heartbeat for %v", host.Host.Name, j.Spec.Lease.AsDuration()), true)
			j.advance()
		}
	case *statepb.Command_Timeout:
		if j, ok := m.byID(change.Timeout.JobId); ok && j.Phase == change.Timeout.Phase && j.patience() >= 0 {
			j.timeOut()
			j.advance()
		}
	}
	result.Changed = m.changed
	return result
}

// once runs a request unless it is among the latest that succeeded.
func (m *Machine) once(id string, run func() Result) Result {
	if receipt := m.receipts[id]; receipt != nil {
		return Result{JobID: receipt.JobId, Round: receipt.Round}
	}
	result := run()
	if result.Err == nil {
		m.receipts[id] = &statepb.Receipt{RequestId: id, JobId: result.JobID, Round: result.Round}
		if len(m.state.Receipts) == maxReceipts {
			delete(m.receipts, m.state.Receipts[0].RequestId)
		}
		m.state.Receipts = appendLatest(m.state.Receipts, m.receipts[id], maxReceipts)
	}
	return result
}

func (m *Machine) report(request *pb.ReportRequest) error {
	j, host := m.session(request.Session)
	if host == nil {
		return errGone
	}
	defer j.advance()
	if leave, ok := request.Change.(*pb.ReportRequest_Leave); ok {
		j.lose(host, fmt.Sprintf("host %s left: %s", host.Host.Name, leave.Leave), false)
		return nil
	}
	switch { // these need no running generation
	case j.End != nil:
	case request.GetNotice() != nil:
		j.notice(host, request.GetNotice())
		return nil
	case request.GetFail().GetFatal():
		j.end(pb.Outcome_OUTCOME_FAILED, j.SavedStep, j.blame(host, request.GetFail().Cause))
		return nil
	case request.GetReady() && !isMember(host) && request.Generation == j.Generation.GetNumber():
		host.Ready = true
		return nil
	}
	if err := j.fence(host, request.Generation); err != nil {
		return err
	}
	for _, key := range request.Release {
		j.release(*host.Member, key)
	}
	switch change := request.Change.(type) {
	case *pb.ReportRequest_Answer_:
		if j.Round.GetId() == change.Answer.Round && host.Answer == nil {
			host.Answer = &change.Answer.Step
		}
	case *pb.ReportRequest_Complete:
		if j.Round.GetId() == change.Complete && decided(j.Round) {
			host.Completed = true
		}
	case *pb.ReportRequest_Put_:
		return j.put(*host.Member, change.Put)
	case *pb.ReportRequest_Fail_:
		j.fail(j.blame(host, change.Fail.Cause))
	case *pb.ReportRequest_Finish:
		host.Finish = cmp.Or(host.Finish, change.Finish)
	}
	return nil
}

// advance makes every move that the job's state allows.
func (j job) advance() {
	if j.End != nil {
		return
	}
	j.stopIfNoticed()
	if !j.Active {
		j.assemble()
	}
	if j.Active {
		j.endIfFinished()
	}
	if j.Active && j.advanceRound() {
		j.advance()
	}
}

var errGone = status.Error(codes.FailedPrecondition, "this host is no longer in the job")

// fence refuses a host that is not in the running generation.
func (j job) fence(host *statepb.Host, generation uint64) error {
	switch {
	case j.Active && generation == j.Generation.Number && host.Member != nil:
		return nil
	case generation == j.Generation.GetNumber() && !j.Active:
		return status.Errorf(codes.FailedPrecondition, "generation %d has ended: %s", generation, j.EndedBecause)
	}
	return status.Errorf(codes.FailedPrecondition, "generation %d is not this host's running one", generation)
}

func (m *Machine) byID(id uint64) (job, bool) {
	i, ok := slices.BinarySearchFunc(m.state.Jobs, id, func(j *statepb.Job, id uint64) int { return cmp.Compare(j.Id, id) })
	if !ok {
		return job{}, false
	}
	return job{m.state.Jobs[i], m}, true
}

// byName finds the latest job of that name, the only one that can be running.
func (m *Machine) byName(name string) (job, bool) {
	for _, j := range slices.Backward(m.state.Jobs) {
		if j.Spec.Name == name {
			return job{j, m}, true
		}
	}
	return job{}, false
}

// session returns a nil host unless it holds a lease.
func (m *Machine) session(id *pb.Session) (job, *statepb.Host) {
	j, ok := m.byID(id.GetJobId())
	if !ok {
		return j, nil
	}
	return j, j.host(id.Incarnation)
}

func (j job) host(incarnation string) *statepb.Host {
	for _, host := range j.Hosts {
		if host.Host.Incarnation == incarnation {
			return host
		}
	}
	return nil
}

func (j job) hostsWhere(keep func(*statepb.Host) bool) (hosts []*statepb.Host) {
	for _, host := range j.Hosts {
		if keep(host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// blame names the host where the job has several.
func (j job) blame(host *statepb.Host, cause string) string {
	if j.Spec.MaxHosts == 1 {
		return cause
	}
	return fmt.Sprintf("host %s: %s", host.Host.Name, cause)
}

// touch marks the hosts' views as changed.
func (j job) touch() {
	j.Version++
	j.m.changed = append(j.m.changed, Topic{Job: j.Id})
}

func (j job) log(format string, args ...any) {
	j.History = appendLatest(j.History, &pb.Event{Time: j.m.now, Text: fmt.Sprintf(format, args...)}, maxHistory)
}

func appendLatest[T any](list []T, item T, limit int) []T {
	list = append(list, item)
	return list[max(0, len(list)-limit):]
}
