package coordinator_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/waypost/waypost/coordinator"
	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/server"
	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/preemption"
)

const nodeEnv = "WAYPOST_TEST_NODE_DIR"

// TestMain runs a node when the benchmarks start this binary as one: on the inherited listener,
// with its peers as arguments, until its input closes. It runs TestSuspendedJob's job likewise.
func TestMain(m *testing.M) {
	if dir := os.Getenv(nodeEnv); dir != "" {
		listener := must(net.FileListener(os.NewFile(3, "listener")))
		must(server.Start(server.Options{Dir: dir, Secret: must(auth.Load("")), Listener: listener, Peers: os.Args[1:]}))
		must(io.Copy(io.Discard, os.Stdin))
		return
	}
	if os.Getenv(suspendEnv) != "" {
		suspendedJob()
		return
	}
	check(flag.Set("test.parallel", "6")) // the tests mostly wait for leases and elections
	m.Run()
}

// processes is a three-node cluster with default settings, each node in its own process.
type processes struct {
	b      *testing.B
	dir    string
	secret *auth.Secret
	peers  []string
	nodes  map[string]*exec.Cmd
}

func startProcesses(b *testing.B) *processes {
	p := &processes{b: b, dir: b.TempDir(), secret: auth.New(), nodes: map[string]*exec.Cmd{}}
	check(p.secret.Write(filepath.Join(p.dir, "secret")))
	var listeners []net.Listener
	for range 3 {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		listeners, p.peers = append(listeners, listener), append(p.peers, listener.Addr().String())
	}
	for _, listener := range listeners {
		p.start(listener)
	}
	b.Cleanup(func() {
		for _, address := range p.peers {
			p.kill(address)
		}
	})
	return p
}

func (p *processes) start(listener net.Listener) {
	defer listener.Close()
	file, address := must(listener.(*net.TCPListener).File()), listener.Addr().String()
	defer file.Close()
	cmd := exec.Command(os.Args[0], p.peers...)
	cmd.Env = append(os.Environ(), nodeEnv+"="+filepath.Join(p.dir, address), auth.Env+"="+filepath.Join(p.dir, "secret"))
	cmd.ExtraFiles, cmd.Stderr = []*os.File{file}, os.Stderr
	must(cmd.StdinPipe())
	check(cmd.Start())
	p.nodes[address] = cmd
}

func (p *processes) kill(address string) {
	check(p.nodes[address].Process.Kill())
	_ = p.nodes[address].Wait() // it was killed
}

func (p *processes) client() *coordinator.Client {
	return connect(p.b, coordinator.Options{Addresses: p.peers, Secret: p.secret})
}

// peakMB is the most memory that any node has had resident.
func (p *processes) peakMB() (peak float64) {
	for _, cmd := range p.nodes {
		_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)))), "VmHWM:")
		var kib float64
		must(fmt.Sscan(rest, &kib))
		peak = max(peak, kib*1024/1e6)
	}
	return peak
}

// diskMB is the size of the largest node's folder.
func (p *processes) diskMB() (largest float64) {
	for _, address := range p.peers {
		var size float64
		check(filepath.Walk(filepath.Join(p.dir, address), func(_ string, info fs.FileInfo, err error) error {
			if err == nil { // a snapshot may have been reaped
				size += float64(info.Size())
			}
			return nil
		}))
		largest = max(largest, size/1e6)
	}
	return largest
}

func timed(times *[]time.Duration, f func()) {
	start := time.Now()
	f()
	*times = append(*times, time.Since(start))
}

func report(b *testing.B, name string, times []time.Duration) {
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1e3, name+"-median-ms")
	b.ReportMetric(times[len(times)-1].Seconds()*1e3, name+"-max-ms")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkScale has 4,096 ranks, each a gate, on 512 hosts, each with its own TLS connection.
// A sync point is timed from the request until every rank has reached it and every host has reported
// so. A commit is 1 KiB of files from each host, the catalog's entry, and the result back to all.
func BenchmarkScale(b *testing.B) {
	const hostCount, ranksPerHost = 512, 8
	p := startProcesses(b)
	ctx, operator := b.Context(), p.client()
	must(operator.Cluster(ctx))
	var joins, syncs, commits []time.Duration
	var hosts []*host
	timed(&joins, func() {
		hosts = startJob(b, p.client, hostCount, coordinator.JoinOptions{Ranks: ranksPerHost, Lease: coordinator.DefaultLease})
	})
	gates := make([][]*preemption.Gate, hostCount)
	for i, h := range hosts {
		var progress coordinator.Progress
		for rank := range ranksPerHost {
			gates[i] = append(gates[i], preemption.NewGate(1))
			progress.Workers = append(progress.Workers, coordinator.Worker{Rank: i*ranksPerHost + rank, PID: os.Getpid()})
		}
		h.SetProgress(progress)
	}
	for step := int64(1); b.Loop(); step++ {
		timed(&syncs, func() {
			id := must(operator.Steer(ctx, "job", coordinator.Save)).Round
			each(hosts, func(i int, h *host) { syncRanks(ctx, h, gates[i], id, step) })
		})
		timed(&commits, func() { each(hosts, func(_ int, h *host) { h.commit(ctx, step, make([]byte, 1024)) }) })
	}
	report(b, "sync", syncs)
	report(b, "commit", commits)
	b.ReportMetric(joins[0].Seconds()*1e3, "join-ms")
	b.ReportMetric(p.peakMB(), "node-peak-MB")
}

func syncRanks(ctx context.Context, h *host, gates []*preemption.Gate, id uint64, step int64) {
	round := h.agree(ctx, id-1, func(id uint64) (answer int64) {
		for _, gate := range gates {
			answer = max(answer, gate.Answer(id))
		}
		return answer
	})
	each(gates, func(_ int, gate *preemption.Gate) {
		if gate.Decide(round.ID, round.Step); !must(gate.Reach(ctx, step)) {
			panic("a rank missed the sync point")
		}
	})
	check(h.g.Complete(ctx, round.ID))
}

// BenchmarkFailover times from the leader's death until a client's next write is committed, and until
// all 512 hosts of a job have then been through a commit. A stopped leader leaves its connections open, as a vanished host does.
func BenchmarkFailover(b *testing.B) {
	for name, signal := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "stopped": syscall.SIGSTOP} {
		b.Run(name, func(b *testing.B) {
			p := startProcesses(b)
			ctx, client := b.Context(), p.client()
			hosts := startJob(b, p.client, 512, coordinator.JoinOptions{Lease: coordinator.DefaultLease})
			var first, all []time.Duration
			for step := int64(1); b.Loop(); step++ {
				time.Sleep(2 * time.Second) // for the job to come to rest, and a restarted node to catch up
				members := must(client.Cluster(ctx)).Members
				leader := members[slices.IndexFunc(members, (*pb.Member).GetLeader)].Address
				timed(&all, func() {
					timed(&first, func() {
						check(p.nodes[leader].Process.Signal(signal))
						check(record(ctx, client, -step))
					})
					each(hosts, func(_ int, h *host) { h.commit(ctx, step, nil) })
				})
				p.kill(leader)
				p.start(must(net.Listen("tcp", leader)))
			}
			report(b, "failover", first)
			report(b, "all-hosts", all)
		})
	}
}

// BenchmarkDiskUse records twice as many commits as the catalog keeps, from 64 jobs at once, and deletes
// none, which is the worst case.
func BenchmarkDiskUse(b *testing.B) {
	const jobs, commits = 64, 200_000
	for b.Loop() {
		p := startProcesses(b)
		client, peak, start := p.client(), 0.0, time.Now()
		for done := 0; done < commits; {
			each(make([]int, jobs), func(job, _ int) {
				for n := job; n < 1000; n += jobs {
					name, step := fmt.Sprint("job", job), int64(done+n)
					entry := coordinator.Checkpoint{Step: step, URL: fmt.Sprintf("gs://bucket/runs/%s/step-%09d", name, step), Bytes: 1 << 30, Reason: "interval"}
					check(client.UpdateCatalog(b.Context(), coordinator.CatalogUpdate{Job: name, Output: "gs://bucket/runs/" + name, Committed: []coordinator.Checkpoint{entry}}))
				}
			})
			if done, peak = done+1000, max(peak, p.diskMB()); done%50_000 == 0 {
				b.ReportMetric(peak, fmt.Sprintf("disk-peak-MB@%03dk", done/1000))
			}
		}
		b.ReportMetric(commits/time.Since(start).Seconds(), "commits/s")
		b.ReportMetric(p.peakMB(), "node-peak-MB")
	}
}
