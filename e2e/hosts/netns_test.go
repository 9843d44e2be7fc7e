//go:build netns

package hosts_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/internal/netnstest"
)

// A site is a three-node coordinator and three hosts for agents.
type site struct {
	t            *testing.T
	out, dir     string
	flags        []string // that reach the cluster
	nodes, hosts []*netnstest.Host
	running      [3]*jobtest.Job
}

func newSite(t *testing.T) *site {
	all := netnstest.Hosts(t, 6)
	s := &site{t: t, out: jobtest.Out(t), dir: t.TempDir(), nodes: all[:3], hosts: all[3:]}
	s.flags = []string{secretFlag(t), "--coordinator=" + s.addresses()}
	for i := range s.nodes {
		s.startNode(i)
	}
	return s
}

func (s *site) addresses() string {
	return fmt.Sprintf("%s:7070,%s:7070,%s:7070", s.nodes[0].IP, s.nodes[1].IP, s.nodes[2].IP)
}

func (s *site) on(host *netnstest.Host, args ...string) *jobtest.Job {
	return jobtest.StartCommand(s.t, host.Command(append([]string{"waypost"}, args...)...))
}

func (s *site) startNode(i int) {
	s.running[i] = s.on(s.nodes[i], "coordinator", "start", s.flags[0],
		"--dir", filepath.Join(s.dir, fmt.Sprint(i)), "--advertise", s.nodes[i].IP+":7070", "--peers", s.addresses())
}

func (s *site) killNode(i int) {
	s.nodes[i].Kill()
	s.running[i].Wait()
}

func (s *site) leader() int {
	leader := -1
	jobtest.Eventually(s.t, "the cluster has a leader", func() bool {
		status := s.on(s.hosts[0], append([]string{"coordinator", "status", "--json"}, s.flags...)...)
		type member struct {
			Address string
			Leader  bool
		}
		var report struct{ Members []member }
		if status.Wait() == 0 && json.Unmarshal([]byte(status.Stdout()), &report) == nil {
			leader = slices.IndexFunc(s.nodes, func(node *netnstest.Host) bool {
				return slices.Contains(report.Members, member{node.IP + ":7070", true})
			})
		}
		return leader >= 0
	})
	return leader
}

func (s *site) train(n int, changes ...string) []*jobtest.Job {
	var agents []*jobtest.Job
	for i, host := range s.hosts[:n] {
		agents = append(agents, s.on(host, jobtest.Tiny(s.out, slices.Concat(s.flags, []string{fmt.Sprint("--nodes=", n), fmt.Sprint("--node-rank=", n-1-i)}, changes)...)...))
	}
	for _, agent := range agents {
		agent.Await("start", hosts(n))
	}
	trainOn(agents...)
	return agents
}

func TestLeaderKilledDuringASyncPoint(t *testing.T) {
	s := newSite(t)
	agents := s.train(2, "mesh.fsdp=2")
	leader, worker := s.leader(), agents[1].Last("start").Workers[0].PID
	jobtest.Signal(t, worker, syscall.SIGSTOP) // its answer is missing, so the round stays open
	jobtest.Signal(t, agents[0].PID(), syscall.SIGTERM)
	agents[1].Await("notice")
	s.killNode(leader)
	jobtest.Signal(t, worker, syscall.SIGCONT)
	stoppedTogether(t, s.out, agents...)
}

// With a save on every step there is always a commit in flight.
func TestCommitsSurviveFailoversPartitionsAndLoss(t *testing.T) {
	s := newSite(t)
	agents := s.train(2, "checkpoint.every=1", "checkpoint.keep=2")
	commitsGoOn := func() { agents[0].Await("checkpoint", jobtest.From(agents[0].Last("step").Step+2)) }

	leader := s.leader()
	s.killNode(leader)
	commitsGoOn()
	s.startNode(leader)

	leader = s.leader()
	s.nodes[leader].Cut()
	commitsGoOn()
	s.nodes[leader].Heal()

	for _, host := range slices.Concat(s.nodes, s.hosts) {
		host.Lose(3)
	}
	commitsGoOn()
	stopTogether(t, s.out, agents...)
	for i, saved := range agents[0].Events("checkpoint")[:3] {
		if saved.Step != int64(i+1) {
			t.Errorf("commit %d is of step %d", i+1, saved.Step)
		}
	}
	if recoveries := agents[0].Events("recovering"); len(recoveries) > 0 {
		t.Errorf("the coordinator's trouble restarted the job: %v", recoveries)
	}
}

func TestTrainingGoesOnWhileTheWholeClusterRestarts(t *testing.T) {
	s := newSite(t)
	agents := s.train(2, "checkpoint.every=50")
	for i := range s.nodes {
		s.killNode(i)
	}
	down := agents[0].Last("step").Step
	agents[0].Await("step", jobtest.From(down+160))
	if saved := agents[0].Events("checkpoint"); len(saved) > 0 && saved[len(saved)-1].Step > down+1 {
		t.Errorf("step %d was committed without a quorum", saved[len(saved)-1].Step)
	}
	for i := range s.nodes {
		s.startNode(i)
	}
	agents[0].Await("checkpoint", jobtest.From(down+160))
	stopTogether(t, s.out, agents...)
}

func TestCutOffHostIsDroppedAndComesBack(t *testing.T) {
	s := newSite(t)
	agents := s.train(3, "--nodes=2:3", "mesh.data=3", "timeouts.heartbeat=3s", "checkpoint.every=25")
	// The last agent is host 0, so it is cut off with the output's lock in its hands.
	s.hosts[2].Cut()
	if start := agents[0].Await("start", hosts(2)); start.From != "memory" {
		t.Errorf("the others went on with %s", start.Line)
	}
	agents[0].Await("checkpoint")
	s.hosts[2].Heal()
	agents[2].Await("start", hosts(3))
	trainOn(agents...)
	s.on(s.hosts[0], append([]string{"job", "preempt"}, s.flags...)...).Exits(0)
	stoppedTogether(t, s.out, agents...)
}

func TestBlackHoledLinkIsNamed(t *testing.T) {
	s := newSite(t)
	agents := s.train(2, "timeouts.heartbeat=3s")
	s.hosts[0].Cut(s.hosts[1])
	for _, agent := range agents {
		agent.Await("recovering", jobtest.Saying("rank"))
	}
	s.hosts[0].Heal()
	trainOn(agents...)
	stopTogether(t, s.out, agents...)
}

func TestClusterSignalledWithItsJobWaitsForTheSave(t *testing.T) {
	s := newSite(t)
	agents := s.train(2)
	for _, process := range slices.Concat(s.running[:], agents) {
		jobtest.Signal(t, process.PID(), syscall.SIGTERM)
	}
	stoppedTogether(t, s.out, agents...)
	for _, node := range s.running {
		node.Exits(0)
	}
}

func TestEmbeddedCoordinatorAndAnOutputThatIsNotShared(t *testing.T) {
	machines, out := netnstest.Hosts(t, 2), jobtest.Out(t)
	if err := os.Mkdir(out, 0o700); err != nil {
		t.Fatal(err)
	}
	command := append([]string{"waypost"}, jobtest.Tiny(out, secretFlag(t), "--nodes=2", "--master="+machines[0].IP)...)
	start := func(second *exec.Cmd) []*jobtest.Job {
		return []*jobtest.Job{jobtest.StartCommand(t, machines[0].Command(command...)), jobtest.StartCommand(t, second)}
	}
	// `ip netns exec` gives the command a mount namespace of its own.
	ownDisk := append([]string{"sh", "-c", `mount -t tmpfs none "$0" && exec "$@"`, out}, command...)
	for _, agent := range start(machines[1].Command(ownDisk...)) {
		if agent.Exits(1).Says("shared"); strings.Contains(agent.Stdout(), `"event":"step"`) {
			t.Error("the job trained")
		}
	}
	agents := start(machines[1].Command(command...))
	trainOn(agents...)
	stopTogether(t, out, agents...)
}
