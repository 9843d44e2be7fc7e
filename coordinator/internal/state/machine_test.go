package state

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/statepb"
)

var sigterm = &pb.Notice{Source: "SIGTERM"}

func claim(host string, index, hosts int32) *statepb.Command {
	command := joinCommand(host, hosts, hosts)
	command.GetJoin().Host.NodeIndex = &index
	return command
}

func TestMembersAreOrderedByClaim(t *testing.T) {
	s := script{t, New()}
	s.do(joinCommand("free", 3, 3))
	s.do(claim("two", 2, 3))
	s.do(claim("two", 2, 3)) // a retry
	s.refuse(claim("rival", 2, 3), "node index 2 is held by host two")
	s.refuse(claim("far", 3, 3), "indexes 0 to 2")
	s.do(claim("zero", 0, 3))
	s.see("free", "generation 1 of zero, two, free, start []")
	s.refuse(joinCommand("extra", 3, 3), "with all of its hosts")
}

func TestSettingsMustAgree(t *testing.T) {
	s := start(t, 2, 2, "a")
	other := joinCommand("b", 2, 2)
	other.GetJoin().Spec.Settings = map[string]string{"train.seed": "7"}
	s.refuse(other, `train.seed is "" there and "7" here`)
	s.refuse(joinCommand("b", 2, 3), `the number of hosts is "2:2" there and "2:3" here`)
}

func TestStartTimeoutListsWhoIsMissing(t *testing.T) {
	s := script{t, New()}
	s.do(claim("a", 0, 4))
	s.do(claim("c", 2, 4))
	s.do(timeoutCommand(s.m))
	s.see("a", "failed at 0, dismissed false: waited 1m0s for 4 hosts; present: a, c; missing: node index 1, 3")
}

func TestFirstCauseWinsAndRestartsAreBounded(t *testing.T) {
	s := start(t, 2, 2, "a", "b")
	crash := func() {
		s.report(&failure{Cause: "worker killed"}, "b")
		s.refuse(reportCommand("a", s.job().Generation.Number, &failure{Cause: "echo"}), "host b: worker killed")
	}
	crash()
	s.report(ready{}, "a")
	s.see("a", "waiting: host b: worker killed")
	s.report(ready{}, "b")
	s.see("a", "generation 2 of a, b, restart [host b: worker killed]")
	s.refuse(reportCommand("a", 1, &put{Key: "commit", Pattern: pb.Pattern_PATTERN_GATHER}), "generation 1 is not")

	s.do(catalogCommand("progress", false, nil, 10)) // starts the count again
	for range 2 {
		crash()
		s.report(ready{}, "a", "b")
		s.do(catalogCommand(fmt.Sprint(s.job().Version), true, nil, 10)) // no progress
	}
	crash()
	s.see("a", "failed at 10, dismissed false: host b: worker killed (3 failures with no new checkpoint between them; giving up)")
	if id := s.do(joinCommand("again", 1, 1)).JobID; id != 2 {
		t.Errorf("the name's next job has id %d", id)
	}
}

func TestLostHost(t *testing.T) {
	const lost = "host b is lost: no heartbeat for 1m0s"
	t.Run("the others carry on", func(t *testing.T) {
		s := start(t, 1, 2, "a", "b")
		s.report(&failure{Cause: "connection reset"}, "a")
		s.report(ready{}, "a")
		s.do(expireCommand("b"))
		s.see("a", "generation 2 of a, restart without b [host a: connection reset]")
		s.see("b", "failed at 0, dismissed true: "+lost)
		s.refuse(reportCommand("b", 2, &failure{Fatal: true}), "no longer in the job")
	})
	t.Run("is replaced", func(t *testing.T) {
		s := start(t, 2, 2, "a", "b")
		s.do(expireCommand("b"))
		late := timeoutCommand(s.m)
		s.report(ready{}, "a")
		s.do(joinCommand("c", 2, 2))
		s.do(late)
		s.see("a", "generation 2 of a, c, restart without b with c ["+lost+"]")
	})
	t.Run("is not replaced", func(t *testing.T) {
		s := start(t, 2, 2, "a", "b")
		s.do(expireCommand("b"))
		s.report(ready{}, "a")
		s.do(timeoutCommand(s.m))
		s.see("a", "failed at 0, dismissed false: waited 1m0s for 2 hosts; present: a; missing: 1 more; gone: b; after: "+lost)
	})
	t.Run("comes back when it is ready", func(t *testing.T) {
		s := start(t, 1, 2, "a", "b")
		s.do(expireCommand("b"))
		s.report(ready{}, "a")
		s.do(rejoinCommand("b", 1, 2))
		s.do(rejoinCommand("b", 1, 2))
		s.see("a", "generation 2 of a, restart without b ["+lost+"]")
		s.report(ready{}, "b")
		s.serve(4, "a")
		s.report(ready{}, "a")
		s.see("b", "generation 3 of a, b, regroup with b []")
	})
	t.Run("comes back too late", func(t *testing.T) {
		s := start(t, 2, 2, "a", "b")
		s.do(expireCommand("b"))
		s.do(joinCommand("c", 2, 2))
		s.refuse(rejoinCommand("b", 2, 2), "with all of its hosts")
		s.do(expireCommand("a"))
		s.do(expireCommand("c"))
		s.do(joinCommand("rerun", 1, 1))
		s.do(rejoinCommand("b", 2, 2))
		s.see("b", "failed at 0, dismissed true: all of its hosts were lost, and the job was started again")
	})
	t.Run("had a notice", func(t *testing.T) {
		s := start(t, 2, 2, "a", "b")
		s.report(sigterm, "b")
		s.do(expireCommand("b"))
		s.see("a", "preempted at 0, dismissed false: SIGTERM on b, with too few hosts to save (1 of 2)")
	})
}

func TestStuckHostIsNamed(t *testing.T) {
	s := start(t, 1, 2, "a", "b")
	s.do(steerCommand("r", pb.Action_ACTION_SAVE))
	s.report(&answer{Round: 1, Step: 4}, "a")
	s.do(timeoutCommand(s.m))
	s.report(ready{}, "a")
	s.do(timeoutCommand(s.m))
	s.see("a", "generation 2 of a, restart without b [no answer to a sync point for 1m0s from b]; round 2 ACTION_SAVE")
	s.see("b", "failed at 0, dismissed true: host b was not ready for the next generation after 1m0s")
}

func TestNoticeDuringSaveRound(t *testing.T) {
	s := start(t, 2, 2, "a", "b")
	s.do(steerCommand("r", pb.Action_ACTION_SAVE))
	s.report(&answer{Round: 1, Step: 5}, "a")
	s.report(&answer{Round: 1, Step: 4}, "b", "a")
	s.report(sigterm, "b")
	s.report(&pb.Notice{Source: "GCE", Deadline: timestamppb.New(time.Unix(2e9, 0))}, "a")
	s.see("a", "generation 1 of a, b, start []; round 1 ACTION_SAVE at 5")
	if notice := s.m.View(sessionOf("b"), 0, 0).Notice; notice.GetSource() != "GCE on a" {
		t.Errorf("the view shows notice %v", notice)
	}
	s.report(complete(1), "a", "b")
	s.see("a", "generation 1 of a, b, start []; round 2 ACTION_PREEMPT")
	s.serve(7, "a", "b")
	s.see("a", "preempted at 7, dismissed false: SIGTERM on b")
}

func TestHostsLeaveAndJoinAtSyncPoints(t *testing.T) {
	s := start(t, 2, 3, "a", "b", "c")
	s.report(sigterm, "a")
	s.refuse(joinCommand("d", 2, 3), "Aborted")
	s.serve(3, "a", "b", "c")
	s.see("a", "preempted at 3, dismissed true: SIGTERM on a: it left at step 3")
	s.report(ready{}, "b", "c")
	s.do(joinCommand("d", 2, 3))
	s.see("b", "generation 2 of b, c, regroup without a []; round 2 ACTION_REGROUP")
	s.serve(6, "b", "c")
	s.report(ready{}, "b", "c")
	s.see("d", "generation 3 of b, c, d, regroup with d []")

	s.report(sigterm, "b")
	s.report(&answer{Round: 3, Step: 9}, "b", "c", "d")
	s.report(sigterm, "c") // now too few would stay
	s.report(complete(3), "b", "c", "d")
	s.see("d", "preempted at 9, dismissed false: SIGTERM on b")
}

func TestNoticeToEssentialHostStopsAll(t *testing.T) {
	s, embedding := script{t, New()}, joinCommand("a", 1, 2)
	embedding.GetJoin().Host.Essential = true
	s.do(embedding)
	s.do(joinCommand("b", 1, 2))
	s.report(sigterm, "a")
	s.see("b", "generation 1 of a, b, start []; round 1 ACTION_PREEMPT")
}

func TestEndings(t *testing.T) {
	s := start(t, 2, 2, "a")
	s.report(sigterm, "a")
	s.see("a", "preempted at 0, dismissed false: SIGTERM on a, with too few hosts to save (1 of 2)")

	s = start(t, 2, 2, "a", "b")
	done := &pb.End{Outcome: pb.Outcome_OUTCOME_DONE, Step: 9}
	s.report(done, "a")
	s.report(sigterm, "b")
	s.report(&answer{Round: 1, Step: 8}, "b")
	s.see("b", "generation 1 of a, b, start []; round 1 ACTION_PREEMPT at 9")
	s.report(done, "b")
	s.see("b", "done at 9, dismissed false: ")
	s.refuse(steerCommand("late", pb.Action_ACTION_SAVE), "not running: done at step 9")

	s = start(t, 2, 2, "a", "b")
	s.report(&failure{Cause: "echo"}, "a")
	s.report(&failure{Cause: "loss is NaN", Fatal: true}, "b")
	s.see("a", "failed at 0, dismissed false: host b: loss is NaN")

	s = start(t, 1, 1, "a")
	s.do(steerCommand("first", pb.Action_ACTION_CANCEL))
	s.do(steerCommand("first", pb.Action_ACTION_CANCEL))
	s.see("a", "generation 1 of a, start []; round 1 ACTION_CANCEL")
	s.do(steerCommand("second", pb.Action_ACTION_CANCEL))
	s.see("a", "cancelled at 0, dismissed false: cancelled twice, so without waiting for a save")
}

func TestExchangesAreDropped(t *testing.T) {
	s := start(t, 2, 2, "a", "b")
	value := &put{Key: "k", Pattern: pb.Pattern_PATTERN_ALL, Value: []byte("v")}
	release := func(host string) {
		command := reportCommand(host, 1, complete(0))
		command.GetReport().Release = []string{"k"}
		s.do(command)
	}
	s.report(value, "a", "a", "b")
	s.refuse(reportCommand("a", 1, &put{Key: "k", Pattern: pb.Pattern_PATTERN_ALL}), "another value")
	s.refuse(reportCommand("b", 1, &put{Key: "k", Pattern: pb.Pattern_PATTERN_GATHER}), "used for both")
	s.refuse(reportCommand("a", 1, &put{Key: "big", Pattern: pb.Pattern_PATTERN_ALL, Value: make([]byte, maxValue+1)}), "over the limit")
	if release("a"); s.job().ExchangeBytes != 2 {
		t.Fatal("dropped before b had read it")
	}
	release("b")
	if s.report(value, "a"); len(s.job().Exchanges) != 0 || s.job().ExchangeBytes != 0 {
		t.Fatalf("left over: %v", s.job().Exchanges)
	}
	for i := range 3 * maxExchanges { // never read
		s.report(&put{Key: fmt.Sprint(i), Pattern: pb.Pattern_PATTERN_GATHER, Value: []byte("v")}, "b")
	}
	if j := s.job(); j.ExchangeBytes != maxExchanges || len(j.DroppedKeys) != maxExchanges {
		t.Errorf("%d bytes and %d dropped keys are kept", j.ExchangeBytes, len(j.DroppedKeys))
	}
}

func (s script) catalog(want ...int64) {
	s.Helper()
	var got []int64
	for _, entry := range s.m.Checkpoints(&pb.ListCheckpointsRequest{Job: "job"}).Checkpoints {
		got = append(got, entry.Step)
	}
	if !slices.Equal(got, want) {
		s.Fatalf("the catalog has %v, want %v", got, want)
	}
}

func TestCatalog(t *testing.T) {
	s := script{t, New()}
	s.do(catalogCommand("1", false, nil, 10, 20))
	s.do(catalogCommand("2", false, []string{"/out/10"}, 30))
	s.do(catalogCommand("1", false, nil, 10, 20)) // a late repeat
	s.catalog(20, 30)
	s.do(catalogCommand("3", true, nil, 30, 5))
	s.catalog(30, 5)
	s.do(catalogCommand("4", false, nil, 40, 50, 60, 70, 80, 90))
	frozen, before := s.m.Freeze(), must(s.m.Encode())
	s.do(catalogCommand("5", false, []string{"/out/80", "/out/5", "/out/50", "/out/80", "/out/60", "/out/7"}))
	s.catalog(30, 40, 70, 90)
	if own := s.m.Checkpoints(&pb.ListCheckpointsRequest{Output: "/out"}).Checkpoints; !slices.Equal(own, s.m.state.Catalog) {
		t.Errorf("the output's entries are %v", own)
	}
	if after := must(frozen()); !slices.Equal(after, before) || !proto.Equal(must(Decode(must(s.m.Encode()))).state, s.m.state) {
		t.Error("a snapshot is not the state of its moment")
	}
}

func TestStateIsBounded(t *testing.T) {
	s := script{t, New()}
	for i := int64(0); i < maxCatalog+100; i += 5 {
		s.do(catalogCommand(fmt.Sprint(i), false, nil, i, i+1, i+2, i+3, i+4))
	}
	for i := range 2 * maxEndedJobs {
		expire := expireCommand(fmt.Sprint(i))
		expire.GetExpire().JobId = s.do(joinCommand(fmt.Sprint(i), 1, 1)).JobID
		s.do(expire)
	}
	page := s.m.Checkpoints(&pb.ListCheckpointsRequest{})
	if len(s.m.byURL) != maxCatalog || len(s.m.byOutput["/out"]) != maxCatalog || len(s.m.receipts) != maxReceipts || len(s.m.Jobs()) != maxEndedJobs+1 || !page.More || page.Checkpoints[0].Step != 100 {
		t.Errorf("%d entries, %d receipts, %d jobs", len(s.m.byURL), len(s.m.receipts), len(s.m.Jobs()))
	}
}

func TestBadRequests(t *testing.T) {
	s := script{t, New()}
	s.refuse(&statepb.Command{Change: &statepb.Command_Join{Join: &pb.JoinRequest{}}}, "job name is empty")
	s.refuse(joinCommand("a\nb", 1, 1), "control character")
	s.refuse(joinCommand(strings.Repeat("a", 300), 1, 1), "over the limit of 255")
	s.refuse(joinCommand("a", 3, 2), "min <= max")
	s.refuse(joinCommand("a", 1, 1<<30), "min <= max")
	s.refuse(reportCommand("a", 1, nil), "report is empty")
	s.refuse(reportCommand("a", 1, &pb.End{}), "unknown outcome")
	s.refuse(steerCommand("r", pb.Action_ACTION_REGROUP), "save, preempt or cancel")
	s.refuse(steerCommand("r", pb.Action_ACTION_SAVE), `no job is named "job"`)
}
