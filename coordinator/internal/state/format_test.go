package state

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/statepb"
)

var writeSample = flag.Bool("write-sample", false, "store samples of the current format")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The samples are a snapshot of a job in mid-round, and the log entries that follow it.
func TestStoredSamples(t *testing.T) {
	if *writeSample {
		s := start(t, 2, 2, "a", "b")
		s.do(catalogCommand("1", false, nil, 10, 20))
		s.report(sigterm, "a")
		s.report(&answer{Round: 1, Step: 25}, "a")
		var log bytes.Buffer
		for _, command := range []*statepb.Command{
			reportCommand("b", 1, &answer{Round: 1, Step: 24}),
			catalogCommand("2", false, []string{"/out/10"}, 25),
			reportCommand("a", 1, complete(1)),
			reportCommand("b", 1, complete(1)),
		} {
			command.Format = Format
			must(protodelim.MarshalTo(&log, command))
		}
		must(0, os.WriteFile(fmt.Sprintf("testdata/format%d.state", Format), must(s.m.Encode()), 0o644))
		must(0, os.WriteFile(fmt.Sprintf("testdata/format%d.entries", Format), log.Bytes(), 0o644))
	}
	s := script{t, must(Decode(must(os.ReadFile("testdata/format1.state"))))}
	s.see("b", "generation 1 of a, b, start []; round 1 ACTION_PREEMPT")
	for log := bytes.NewReader(must(os.ReadFile("testdata/format1.entries"))); log.Len() > 0; {
		command := &statepb.Command{}
		must(0, protodelim.UnmarshalFrom(log, command))
		s.do(command)
	}
	s.see("b", "preempted at 25, dismissed false: SIGTERM on a")
	s.catalog(20, 25)
}

func TestDamagedOrNewerStateIsRefused(t *testing.T) {
	data := must(os.ReadFile("testdata/format1.state"))
	for i := range data {
		flipped := bytes.Clone(data)
		flipped[i] ^= 4
		for _, bad := range [][]byte{flipped, data[:i]} {
			if _, err := Decode(bad); err == nil {
				t.Fatalf("damage at byte %d went unnoticed", i)
			}
		}
	}
	if _, err := Decode([]byte(magic + "2\nanything")); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a newer format: %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(must(os.ReadFile("testdata/format1.state")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := Decode(data); err == nil && !proto.Equal(must(Decode(must(m.Encode()))).state, m.state) {
			t.Error("the state changed in a round trip")
		}
	})
}

// A replica that restarts from a snapshot before every command stays equal to one that never does,
// whatever the commands.
func TestReplicasAgree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		straight, restarted := New(), New()
		minHosts := rapid.Int32Range(1, 2).Draw(t, "min")
		straight.Apply(joinCommand("a", minHosts, 2))
		restarted.Apply(joinCommand("a", minHosts, 2))
		for i := range 60 {
			j, host := straight.state.Jobs[0], rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "host")
			n, generation := rapid.Int64Range(1, 3).Draw(t, "n"), j.Generation.GetNumber()
			command := rapid.SampledFrom([]*statepb.Command{
				joinCommand(host, minHosts, 2),
				reportCommand(host, generation, ready{}),
				reportCommand(host, generation, &answer{Round: j.LastRoundId, Step: n}),
				reportCommand(host, generation, complete(j.LastRoundId)),
				reportCommand(host, generation, &put{Key: fmt.Sprint(n), Pattern: pb.Pattern(n), Value: make([]byte, n-1)}),
				catalogCommand(fmt.Sprint(i/2), n == 1, []string{"/out/2"}, n),
				steerCommand(fmt.Sprint(i/2), pb.Action(n)),
				reportCommand(host, generation, &failure{Cause: "crash"}),
				reportCommand(host, generation, &pb.End{Outcome: pb.Outcome(n), Step: n}),
				reportCommand(host, generation, sigterm),
				timeoutCommand(straight),
				expireCommand(host),
				rejoinCommand(host, minHosts, 2),
			}).Draw(t, "command")
			if Validate(command) != nil {
				continue
			}
			restarted = must(Decode(must(restarted.Encode())))
			got, want := restarted.Apply(proto.CloneOf(command)), straight.Apply(proto.CloneOf(command))
			if fmt.Sprint(got) != fmt.Sprint(want) || !bytes.Equal(must(restarted.Encode()), must(straight.Encode())) {
				t.Fatalf("the replicas part: %v and %v", got, want)
			}
		}
	})
}
