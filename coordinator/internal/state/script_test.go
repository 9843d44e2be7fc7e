package state

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/statepb"
)

// Commands, for one job named "job" whose id is 1. A host's incarnation is its name.

func joinCommand(host string, minHosts, maxHosts int32) *statepb.Command {
	minute := durationpb.New(time.Minute)
	return &statepb.Command{Change: &statepb.Command_Join{Join: &pb.JoinRequest{
		Spec: &pb.Spec{
			Name: "job", Output: "/out", MinHosts: minHosts, MaxHosts: maxHosts, MaxRestarts: 2,
			Lease: minute, StartTimeout: minute, ReplaceTimeout: minute, AnswerTimeout: minute, Settle: durationpb.New(time.Second),
		},
		Host: &pb.Host{Name: host, Incarnation: host},
	}}}
}

func rejoinCommand(host string, minHosts, maxHosts int32) *statepb.Command {
	command := joinCommand(host, minHosts, maxHosts)
	command.GetJoin().JobId = 1
	return command
}

func sessionOf(host string) *pb.Session { return &pb.Session{JobId: 1, Incarnation: host} }

func reportCommand(host string, generation uint64, change any) *statepb.Command {
	r := &pb.ReportRequest{Session: sessionOf(host), Generation: generation}
	switch c := change.(type) {
	case ready:
		r.Change = &pb.ReportRequest_Ready{Ready: true}
	case complete:
		r.Change = &pb.ReportRequest_Complete{Complete: uint64(c)}
	case *pb.Notice:
		r.Change = &pb.ReportRequest_Notice{Notice: c}
	case *answer:
		r.Change = &pb.ReportRequest_Answer_{Answer: c}
	case *put:
		r.Change = &pb.ReportRequest_Put_{Put: c}
	case *failure:
		r.Change = &pb.ReportRequest_Fail_{Fail: c}
	case *pb.End:
		r.Change = &pb.ReportRequest_Finish{Finish: c}
	}
	return &statepb.Command{Change: &statepb.Command_Report{Report: r}}
}

type (
	ready    struct{}
	complete uint64
	answer   = pb.ReportRequest_Answer
	put      = pb.ReportRequest_Put
	failure  = pb.ReportRequest_Fail
)

func steerCommand(id string, action pb.Action) *statepb.Command {
	return &statepb.Command{Change: &statepb.Command_Steer{Steer: &pb.SteerRequest{RequestId: id, Name: "job", Action: action}}}
}

func expireCommand(host string) *statepb.Command {
	return &statepb.Command{Change: &statepb.Command_Expire{Expire: sessionOf(host)}}
}

func timeoutCommand(m *Machine) *statepb.Command {
	return &statepb.Command{Change: &statepb.Command_Timeout{Timeout: &statepb.Timeout{JobId: 1, Phase: m.Timers()[0].Phase}}}
}

func catalogCommand(id string, replace bool, deleted []string, steps ...int64) *statepb.Command {
	update := &pb.UpdateCatalogRequest{RequestId: id, Job: "job", Output: "/out", Replace: replace, DeletedUrls: deleted}
	for _, step := range steps {
		update.Committed = append(update.Committed, &pb.Checkpoint{Url: fmt.Sprint("/out/", step), Step: step})
	}
	return &statepb.Command{Change: &statepb.Command_Catalog{Catalog: update}}
}

// script drives a machine, and stops the test at the first surprise.
type script struct {
	*testing.T
	m *Machine
}

// start joins the hosts. With fewer than maxHosts it lets the settling time pass.
func start(t *testing.T, minHosts, maxHosts int32, hosts ...string) script {
	s := script{t, New()}
	for _, host := range hosts {
		s.do(joinCommand(host, minHosts, maxHosts))
	}
	if n := int32(len(hosts)); minHosts <= n && n < maxHosts {
		s.do(timeoutCommand(s.m))
	}
	return s
}

func (s script) try(command *statepb.Command) Result {
	if err := Validate(command); err != nil {
		return Result{Err: err}
	}
	command.Time = timestamppb.New(time.Unix(1e9, 0))
	return s.m.Apply(command)
}

func (s script) do(command *statepb.Command) Result {
	s.Helper()
	result := s.try(command)
	if result.Err != nil {
		s.Fatalf("%v: %v", command, result.Err)
	}
	return result
}

func (s script) refuse(command *statepb.Command, want string) {
	s.Helper()
	if err := s.try(command).Err; err == nil || !strings.Contains(err.Error(), want) {
		s.Fatalf("got %v, want a refusal with %q", err, want)
	}
}

func (s script) job() *statepb.Job { return s.m.state.Jobs[0] }

// report sends one change from each host, in the latest generation.
func (s script) report(change any, hosts ...string) {
	s.Helper()
	for _, host := range hosts {
		s.do(reportCommand(host, s.job().Generation.GetNumber(), change))
	}
}

// serve takes the hosts through the open round.
func (s script) serve(step int64, hosts ...string) {
	s.Helper()
	id := s.job().Round.GetId()
	s.report(&answer{Round: id, Step: step}, hosts...)
	s.report(complete(id), hosts...)
}

// see checks a host's view, put in words.
func (s script) see(host, want string) {
	s.Helper()
	view := s.m.View(sessionOf(host), 0, 0)
	var got string
	switch g := view.Generation; {
	case view.End != nil:
		got = fmt.Sprintf("%s at %d, dismissed %v: %s", outcomeWords[view.End.Outcome], view.End.Step, view.End.Dismissed, view.End.Cause)
	case view.Active:
		got = fmt.Sprintf("generation %d of%s, %s [%s]", g.Number, absent(" ", g.Members, nil), g.Reason, g.Cause)
	default:
		got = "waiting: " + view.EndedBecause
	}
	if round := view.Round; round != nil {
		got += fmt.Sprintf("; round %d %v", round.Id, round.Action)
		if decided(round) {
			got += fmt.Sprint(" at ", *round.Step)
		}
	}
	if got != want {
		s.Fatalf("%s sees\n     %s\nwant %s", host, got, want)
	}
}
