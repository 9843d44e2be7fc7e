package coordinator_test

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"

	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/coordinator/internal/wire"
	"github.com/waypost/waypost/coordinator/server"
	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/preemption"
)

// Between any two calls of a preemption, the leader dies, is cut off, or the whole cluster restarts.
func TestPreemptionSurvivesFailovers(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*cluster){
		"kill":    func(c *cluster) { leader := c.leader(); c.stop(leader); c.start(leader) },
		"isolate": func(c *cluster) { c.isolate(); c.isolate(c.leader()) },
		"restart": func(c *cluster) { c.stop(c.peers...); c.start(c.peers...) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 3)
			ctx, hosts := t.Context(), startJob(t, c.client, 2, coordinator.JoinOptions{})
			check(hosts[0].Notice(ctx, preemption.Notice{Source: "SIGTERM"}))
			check(hosts[0].g.Answer(ctx, 1, 12))
			fault(c)
			if round := hosts[1].agree(ctx, 0, func(uint64) int64 { return 11 }); round.Step != 12 {
				t.Fatalf("the round is %+v", round)
			}
			must(hosts[1].g.Gather(ctx, "files", []byte("theirs")))
			fault(c)
			if got := must(hosts[0].g.Gather(ctx, "files", nil)); string(got[1]) != "theirs" {
				t.Fatalf("gathered %q", got)
			}
			each(hosts, func(_ int, h *host) {
				check(h.g.Complete(ctx, 1))
				if end := h.end(t); end.Outcome != coordinator.Preempted || end.Step != 12 {
					t.Errorf("the end is %+v", end)
				}
			})
		})
	}
}

// A host at rest has its connections ready for a failover.
func TestHostsConnectToEveryNodeAhead(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	var dialled sync.Map
	options := c.clientOptions("host")
	options.Dial = func(ctx context.Context, address string) (net.Conn, error) {
		dialled.Store(address, true)
		return c.dialer("host")(ctx, address)
	}
	options.Addresses = append([]string{c.leader()}, c.peers...)
	startJob(t, func() *coordinator.Client { return connect(t, options) }, 1, coordinator.JoinOptions{})
	for _, peer := range c.peers {
		eventually(t, "a connection to "+peer, func() bool { _, ok := dialled.Load(peer); return ok })
	}
}

func TestWithoutQuorumLeasesLastAndCommitsWait(t *testing.T) {
	t.Parallel()
	const lease = 2 * time.Second
	c := newCluster(t, 3)
	ctx, h := t.Context(), startJob(t, c.client, 1, coordinator.JoinOptions{Lease: lease})[0]
	leader := c.leader()
	followers := slices.DeleteFunc(slices.Clone(c.peers), func(peer string) bool { return peer == leader })
	c.stop(followers...)
	committed := make(chan error, 1)
	go func() { committed <- h.Record(ctx, coordinator.Checkpoint{Step: 1, URL: "/out/1"}) }()

	hasty := c.clientOptions("client")
	hasty.Patience = 2 * lease
	err := record(ctx, connect(t, hasty), 2)
	if wantError(t, err, leader); !errors.Is(err, coordinator.ErrUnreachable) || len(committed) > 0 {
		t.Fatalf("without a quorum: %v, with %d commits returned", err, len(committed))
	}
	c.start(followers...)
	check(<-committed)
	h.commit(ctx, 3, nil) // still in the first generation
}

func TestALastNodeDoesNotLingerForEver(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	ctx, h := t.Context(), startJob(t, c.client, 1, coordinator.JoinOptions{})[0]
	check(h.Notice(ctx, preemption.Notice{Source: "SIGTERM"}))
	h.client.Close()
	var last string
	eventually(t, "a node to have the notice in a snapshot", func() bool {
		check(c.client().Snapshot(ctx))
		last = c.leader()
		return len(must(filepath.Glob(filepath.Join(c.dir, last, "snapshots", "*[0-9]")))) > 0
	})
	c.stop(c.peers...)
	options := c.options(last)
	options.ElectionTimeout = 10 * time.Millisecond
	c.nodes[last] = must(server.Start(options))
	ended, cancel := context.WithCancel(ctx)
	cancel()
	wantError(t, c.nodes[last].Linger(ended), "hosts of job job")
	ctx, cancel = context.WithTimeout(ctx, patience)
	defer cancel()
	check(c.nodes[last].Linger(ctx))
}

func TestMembersChange(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	ctx, client, first := t.Context(), c.client(), c.peers[0]
	check(record(ctx, client, 1))
	check(client.Snapshot(ctx))
	wantError(t, client.AddMember(ctx, "absent.test:1"), "cannot reach")
	wantError(t, client.RemoveMember(ctx, first), "no quorum")
	added := []string{"b.test:1", "c.test:1", "d.test:1", "e.test:1"}
	c.start(added...)
	for _, name := range added {
		check(client.AddMember(ctx, name))
	}
	check(client.Snapshot(ctx))
	c.stop(added[3])
	if members := must(client.Cluster(ctx)).Members; len(members) != 5 || members[4].Reachable {
		t.Errorf("the members are %v", members)
	}

	options := c.clientOptions("client")
	options.Addresses = added[:1] // a follower points to the leader
	client = connect(t, options)
	check(client.RemoveMember(ctx, added[3]))
	check(client.RemoveMember(ctx, first))
	c.stop(first)
	check(record(ctx, client, 2))
	if got := steps(ctx, client); !slices.Equal(got, []int64{1, 2}) || len(must(client.Cluster(ctx)).Members) != 3 {
		t.Errorf("the catalog has %v", got)
	}
}

func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	ctx, old := t.Context(), newCluster(t, 1)
	startJob(t, old.client, 1, coordinator.JoinOptions{})[0].commit(ctx, 7, nil)
	backup := must(old.client().Backup(ctx))
	wantError(t, old.client().Restore(ctx, backup), "stop them first")

	c := newCluster(t, 3)
	client := c.client()
	check(client.Restore(ctx, backup))
	c.stop(c.peers...)
	c.start(c.peers...)
	if job := must(client.Job(ctx, "job")); job.State != "failed" || job.LastCheckpoint.GetStep() != 7 {
		t.Errorf("the restored job is %v", job)
	}
	wantError(t, old.client().Restore(ctx, backup[:len(backup)-1]), "damaged")
	startJob(t, c.client, 1, coordinator.JoinOptions{})[0].commit(ctx, 8, nil)
	if got := steps(ctx, client); !slices.Equal(got, []int64{7, 8}) {
		t.Errorf("the catalog has %v", got)
	}
}

func TestDataFolderIsGuarded(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	name := c.peers[0]
	refused := func(change func(*server.Options), text string) {
		t.Helper()
		options := c.options(name)
		change(&options)
		_, err := server.Start(options)
		wantError(t, err, text)
	}
	refused(func(*server.Options) {}, "another coordinator is using it")
	c.stop(name)
	refused(func(o *server.Options) { o.Advertise, o.Peers = "moved.test:1", nil }, "belongs to the node at "+name)
	refused(func(o *server.Options) { o.Advertise = "0.0.0.0:1" }, "others cannot reach")
	refused(func(o *server.Options) { o.Peers = []string{"other.test:1"} }, "not among the peers")
	refused(func(o *server.Options) { o.Secret = c.secret.ReadOnly() }, "full secret")
	refused(func(o *server.Options) { o.Secret = nil }, "no secret")
	store := must(raftboltdb.NewBoltStore(filepath.Join(c.dir, name, "raft.db")))
	check(errors.Join(store.SetUint64([]byte("waypost-format"), 99), store.Close()))
	refused(func(*server.Options) {}, "format 99")
}

func TestCredentials(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	ctx, options := t.Context(), c.clientOptions("client")
	startJob(t, c.client, 1, coordinator.JoinOptions{})[0].commit(ctx, 1, nil)

	options.Secret = auth.New()
	if _, err := connect(t, options).Jobs(ctx); !errors.Is(err, auth.ErrOtherSecret) {
		t.Errorf("another secret: %v", err)
	}
	options.Secret = nil
	if _, err := coordinator.New(options); !errors.Is(err, auth.ErrNoSecret) {
		t.Errorf("no secret: %v", err)
	}

	options.Secret = c.secret.ReadOnly()
	reader := connect(t, options)
	if len(must(reader.Jobs(ctx))) != 1 || len(steps(ctx, reader)) != 1 {
		t.Error("the read-only credential cannot read")
	}
	second := func(_ any, err error) error { return err }
	for _, err := range []error{
		second(reader.Steer(ctx, "job", coordinator.Cancel)),
		second(reader.Join(ctx, coordinator.JoinOptions{Job: "mine", Host: "h"})),
		second(reader.Backup(ctx)),
		record(ctx, reader, 2),
		reader.AddMember(ctx, "x.test:1"),
		reader.RemoveMember(ctx, c.peers[0]),
		reader.Snapshot(ctx),
		reader.Restore(ctx, nil),
	} {
		wantError(t, err, "read-only credential")
	}
	// Raft would wait for a message; the port hangs up.
	conn := must(wire.DialTLS(ctx, options.Dial, c.peers[0], options.Secret, wire.Raft))
	defer conn.Close()
	check(conn.SetDeadline(time.Now().Add(patience)))
	wantError(t, second(conn.Read(make([]byte, 1))), "EOF")
}

func TestHealthAndReflection(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	conn := must(grpc.NewClient("passthrough:///"+c.peers[0],
		grpc.WithTransportCredentials(credentials.NewTLS(c.secret.ReadOnly().Client())),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return c.dialer("client")(ctx, address) })))
	defer conn.Close()
	health := func(want grpc_health_v1.HealthCheckResponse_ServingStatus) {
		eventually(t, want.String(), func() bool {
			return must(grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})).Status == want
		})
	}
	health(grpc_health_v1.HealthCheckResponse_SERVING)
	c.stop(c.peers[1:]...)
	health(grpc_health_v1.HealthCheckResponse_NOT_SERVING)

	stream := must(grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context()))
	symbol := &grpc_reflection_v1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: "waypost.coordinator.v1.JobService"}
	check(stream.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: symbol}))
	if reply := must(stream.Recv()); reply.GetFileDescriptorResponse() == nil {
		t.Errorf("reflection gives %v", reply)
	}
}
