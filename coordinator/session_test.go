package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/waypost/waypost/coordinator"
	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/server"
	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/preemption"
)

func TestTwoClaimsOfOneIndex(t *testing.T) {
	t.Parallel()
	_, newClient := embed(t)
	ctx, hosts := t.Context(), startJob(t, newClient, 2, coordinator.JoinOptions{Lease: 3 * time.Second})
	claim := coordinator.JoinOptions{Job: "job", Output: "/out", MinHosts: 2, Host: "successor", NodeIndex: new(1)}
	_, err := newClient().Join(ctx, claim)
	if wantError(t, err, "node index 1 is held by host h1"); !errors.Is(err, coordinator.ErrRefused) {
		t.Error(err)
	}

	hosts[1].client.Close() // it dies, without leaving
	successor := must(newClient().Join(ctx, claim))
	defer successor.Close()
	g := must(hosts[0].Next(ctx))
	if g.Number != 2 || g.Members[1].Host != "successor" || !strings.Contains(g.Cause, "host h1 is lost") || must(successor.Next(ctx)).Index != 1 {
		t.Errorf("the next generation is %+v", g)
	}
}

func TestStartTimeout(t *testing.T) {
	t.Parallel()
	_, newClient := embed(t)
	options := coordinator.JoinOptions{Job: "job", MinHosts: 3, Host: "h1", NodeIndex: new(1), StartTimeout: time.Millisecond}
	session := must(newClient().Join(t.Context(), options))
	defer session.Close()
	_, err := session.Next(t.Context())
	wantError(t, err, "present: h1; missing: node index 0, 2")
}

// separable starts a job whose hosts can be cut off one by one, and returns their names on the network.
func separable(t *testing.T, c *cluster) (hosts []*host, names []string) {
	var count atomic.Int32
	parties := map[*coordinator.Client]string{}
	hosts = startJob(t, func() *coordinator.Client {
		name := fmt.Sprint("party", count.Add(1))
		client := connect(t, c.clientOptions(name))
		c.change(func() { parties[client] = name })
		return client
	}, 2, coordinator.JoinOptions{Lease: 3 * time.Second})
	return hosts, []string{parties[hosts[0].client], parties[hosts[1].client]}
}

func TestReplacedHostCannotCommit(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	hosts, names := separable(t, c)
	ctx, sleeper, survivor := t.Context(), hosts[0], hosts[1]

	c.isolate(names[0])
	successor := must(c.client().Join(ctx, coordinator.JoinOptions{Job: "job", Output: "/out", MinHosts: 2, Host: "successor", NodeIndex: new(0)}))
	defer successor.Close()
	if g := must(survivor.Next(ctx)); g.Number != 2 || !errors.Is(context.Cause(survivor.g.Context()), coordinator.ErrGenerationEnded) {
		t.Fatalf("the next generation is %+v", g)
	}
	if sleeper.g.Context().Err() != nil {
		t.Fatal("the isolated host has heard of it")
	}
	c.isolate()
	if _, err := sleeper.g.Gather(ctx, "files", nil); !errors.Is(err, coordinator.ErrGenerationEnded) {
		t.Errorf("its commit gives %v", err)
	}
	if end := sleeper.end(t); !end.Dismissed || !strings.Contains(end.Cause, "its place has gone") {
		t.Errorf("its end is %+v", end)
	}
}

// Both hosts lose their leases, and one gets a notice meanwhile.
func TestHostsComeBackAfterALostLease(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	hosts, names := separable(t, c)
	ctx, operator := t.Context(), c.client()
	c.isolate(names...)
	eventually(t, "the leases to end", func() bool { return must(operator.Job(ctx, "job")).HostCount == 0 })
	ended, cancel := context.WithCancel(ctx)
	cancel()
	wantError(t, hosts[1].Notice(ended, preemption.Notice{Source: "SIGTERM"}), "wait for the coordinator")

	c.isolate(names[1])
	eventually(t, "one host to be back", func() bool { return must(operator.Job(ctx, "job")).HostCount == 1 })
	c.isolate()
	each(hosts, func(i int, h *host) {
		if h.g = must(h.Next(ctx)); h.g.Number != 2 || h.g.Index != i || !strings.Contains(h.g.Cause, "no heartbeat") {
			t.Errorf("the next generation is %+v", h.g)
		}
		if round := h.agree(ctx, 0, func(uint64) int64 { return 3 }); round.Action != coordinator.Preempt {
			t.Errorf("the round is %+v", round)
		}
	})
}

func TestExchanges(t *testing.T) {
	t.Parallel()
	_, newClient := embed(t)
	ctx, hosts := t.Context(), startJob(t, newClient, 3, coordinator.JoinOptions{})
	each(hosts, func(i int, h *host) {
		each(make([]int, 20), func(n, _ int) {
			mine, all := fmt.Append(nil, n*i), fmt.Sprint([]int{0, n, 2 * n})
			exchanged := must(h.g.Exchange(ctx, fmt.Sprint("x", n), mine))
			gathered := must(h.g.Gather(ctx, fmt.Sprint("g", n), mine))
			broadcast := must(h.g.Broadcast(ctx, fmt.Sprint("b", n), fmt.Append(nil, n+i)))
			if fmt.Sprintf("%s", exchanged) != all || (i == 0) != (fmt.Sprintf("%s", gathered) == all) || string(broadcast) != fmt.Sprint(n) {
				t.Errorf("host %d got %s, %s and %s", i, exchanged, gathered, broadcast)
			}
		})
	})
	// More in all than a job may hold at once.
	each(hosts, func(_ int, h *host) {
		for n := range 100 {
			must(h.g.Gather(ctx, fmt.Sprint("big", n), make([]byte, 256<<10)))
			must(h.g.Exchange(ctx, fmt.Sprint("barrier", n), nil))
		}
	})
	_, err := hosts[1].g.Gather(ctx, "too big", make([]byte, 256<<10+1))
	wantError(t, err, "over the limit")
	_, err = hosts[1].g.Gather(ctx, "far too big", make([]byte, 2<<20))
	wantError(t, err, "larger than max")
}

func TestWaitNamesTheAbsent(t *testing.T) {
	t.Parallel()
	_, newClient := embed(t)
	hosts := startJob(t, newClient, 3, coordinator.JoinOptions{})
	limit := 700 * time.Millisecond
	eventually(t, "an error that names the host", func() bool { // it needs one reply before the deadline
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		defer cancel()
		must(hosts[1].g.Gather(t.Context(), limit.String(), nil))
		_, err := hosts[0].g.Gather(ctx, limit.String(), nil)
		limit *= 2
		return errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), "from host 2 (h2)")
	})

	failed := make(chan error)
	go func() { failed <- hosts[2].g.Fail(t.Context(), errors.New("rank 5 died")) }()
	_, err := hosts[0].g.Exchange(t.Context(), "never", nil)
	if wantError(t, err, "host h2: rank 5 died"); !errors.Is(err, coordinator.ErrGenerationEnded) {
		t.Error(err)
	}
	check(<-failed)
	hosts[2].await(func(v coordinator.View) bool { return v.Generation == nil })
}

func TestStatusLogsAndSaveOnDemand(t *testing.T) {
	t.Parallel()
	_, newClient := embed(t)
	ctx, operator, h := t.Context(), newClient(), startJob(t, newClient, 1, coordinator.JoinOptions{})[0]
	h.SetProgress(coordinator.Progress{Step: 7, Steps: 9, Loss: new(1.5), Workers: []coordinator.Worker{{Rank: 0, PID: 42}}})
	eventually(t, "progress", func() bool {
		job := must(operator.Job(ctx, "job"))
		return job.Step == 7 && job.GetLoss() == 1.5 && job.Hosts[0].Progress.Workers[0].Pid == 42
	})

	var lines, want []string
	each([]func(){
		func() {
			check(operator.Logs(ctx, "job", true, func(line *pb.LogLine) error {
				lines = append(lines, line.Text)
				return nil
			}))
		},
		func() {
			saved := must(operator.SaveNow(ctx, "job"))
			if saved.Step != 8 || saved.Job != "job" {
				t.Errorf("saved %+v", saved)
			}
		},
		func() {
			round := h.agree(ctx, 0, func(uint64) int64 { return 8 })
			check(h.g.Complete(ctx, round.ID))
			h.commit(ctx, round.Step, nil)
			check(h.g.Finish(ctx, coordinator.Done, 8))
			for i := range 600 {
				h.Log(fmt.Sprint(i, " \xff"))
				want = append(want, fmt.Sprint(i, " ?"))
			}
			h.Close()
		},
	}, func(_ int, f func()) { f() })
	if !slices.Equal(lines, want) {
		t.Errorf("followed %d lines of %d", len(lines), len(want))
	}
	if _, err := operator.Job(ctx, "other"); !errors.Is(err, coordinator.ErrNotFound) {
		t.Error(err)
	}
}

func TestCatalogPagesAndWatch(t *testing.T) {
	t.Parallel()
	_, newClient := embed(t)
	ctx, client := t.Context(), newClient()
	scan := coordinator.CatalogUpdate{Job: "other", Output: "/other", Replace: true}
	for step := range int64(2500) {
		scan.Committed = append(scan.Committed, coordinator.Checkpoint{Step: step, URL: fmt.Sprint("/other/", step)})
	}
	check(client.UpdateCatalog(ctx, scan))
	check(record(ctx, client, 1))
	var watched []int64
	check(client.WatchCheckpoints(ctx, coordinator.CatalogQuery{Job: "job"}, func(entry coordinator.Checkpoint) bool {
		if watched = append(watched, entry.Step); entry.Step < 3 {
			check(record(ctx, client, entry.Step+1))
		}
		return entry.Step < 3
	}))
	if !slices.Equal(watched, []int64{1, 2, 3}) || len(steps(ctx, client)) != 2503 {
		t.Errorf("watched %v among %d", watched, len(steps(ctx, client)))
	}
}

func TestAScanOfAnyLengthIsRecorded(t *testing.T) {
	t.Parallel()
	_, newClient := embed(t)
	ctx, client := t.Context(), newClient()
	scan := func(from, to int64) []coordinator.Checkpoint {
		update := coordinator.CatalogUpdate{Job: "job", Output: "/out", Replace: true}
		for step := from; step < to; step++ {
			update.Committed = append(update.Committed, coordinator.Checkpoint{Step: step, URL: fmt.Sprintf("/out/%02000d", step)})
		}
		check(client.UpdateCatalog(ctx, update))
		listed := must(client.Checkpoints(ctx, coordinator.CatalogQuery{Output: "/out"}))
		if !slices.EqualFunc(listed, update.Committed, func(a, b coordinator.Checkpoint) bool { return a.URL == b.URL }) {
			t.Fatalf("a scan of steps %d to %d left %d entries", from, to, len(listed))
		}
		return listed
	}
	if before, after := scan(0, 1200), scan(600, 1300); after[0] != before[600] {
		t.Error("an entry that stayed was recorded anew")
	}
}

// The embedding host stays until the other one, which comes in over TCP, has seen the end.
func TestEmbeddedCoordinatorLingers(t *testing.T) {
	t.Parallel()
	secret := auth.New()
	s := must(server.Embed(server.EmbedOptions{Listen: "127.0.0.1:0", Secret: secret}))
	defer s.Close()
	addresses := make(chan string, 2)
	addresses <- s.LocalAddress()
	addresses <- s.Address()
	ctx, hosts := t.Context(), startJob(t, func() *coordinator.Client {
		return connect(t, coordinator.Options{Addresses: []string{<-addresses}, Secret: secret})
	}, 2, coordinator.JoinOptions{})
	deadline := time.Unix(2e9, 0)
	check(hosts[1].Notice(ctx, preemption.Notice{Source: "SIGTERM", Deadline: deadline}))
	each(hosts, func(i int, h *host) {
		round := h.agree(ctx, 0, func(uint64) int64 { return int64(4 + i) })
		if view, _ := h.View(); !view.Notice.Deadline.Equal(deadline) {
			t.Errorf("the notice is %+v", view.Notice)
		}
		check(h.g.Complete(ctx, round.ID))
	})
	hosts[0].Close()
	expired, cancel := context.WithCancel(ctx)
	cancel()
	wantError(t, s.Linger(expired), "hosts of job job")
	if end := hosts[1].end(t); end != (coordinator.End{Outcome: coordinator.Preempted, Step: 5, Cause: "SIGTERM on h1"}) {
		t.Errorf("the end is %+v", end)
	}
	hosts[1].Close()
	check(s.Linger(ctx))
}

func TestLocalDiscovery(t *testing.T) {
	t.Setenv("WAYPOST_SCOPE", t.TempDir())
	first, newClient := embed(t)
	second, _ := embed(t)
	h := startJob(t, newClient, 1, coordinator.JoinOptions{})[0]
	if got := must(coordinator.LocalAddresses()); len(got) != 2 {
		t.Fatalf("found %v", got)
	}
	check(first.Close())
	if got := must(coordinator.LocalAddresses()); !slices.Equal(got, []string{second.LocalAddress()}) {
		t.Errorf("found %v", got)
	}
	if end := h.await(func(v coordinator.View) bool { return v.End != nil }).End; !end.Dismissed || h.g.Context().Err() == nil {
		t.Errorf("the end is %+v", end)
	}
	t.Setenv("WAYPOST_SCOPE", t.TempDir())
	if got := must(coordinator.LocalAddresses()); len(got) != 0 {
		t.Errorf("another scope finds %v", got)
	}
}

func BenchmarkEmbedAndJoin(b *testing.B) {
	for b.Loop() {
		s := must(server.Embed(server.EmbedOptions{}))
		client := must(coordinator.New(coordinator.Options{Addresses: []string{s.LocalAddress()}}))
		session := must(client.Join(b.Context(), coordinator.JoinOptions{Job: "job", Host: "host"}))
		must(session.Next(b.Context()))
		session.Close()
		client.Close()
		check(s.Close())
	}
}
