package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/waypost/waypost/coordinator"
	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/server"
	"github.com/waypost/waypost/internal/auth"
)

// patience is never reached by a passing test.
const patience = 90 * time.Second

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

// each runs f for all items at once.
func each[T any](items []T, f func(int, T)) {
	var group sync.WaitGroup
	for i, item := range items {
		group.Go(func() { f(i, item) })
	}
	group.Wait()
}

func connect(t testing.TB, options coordinator.Options) *coordinator.Client {
	client := must(coordinator.New(options))
	t.Cleanup(client.Close)
	return client
}

// embed starts an embedded coordinator, and returns a way to make clients of it.
func embed(t testing.TB) (*server.Server, func() *coordinator.Client) {
	s := must(server.Embed(server.EmbedOptions{}))
	t.Cleanup(func() { check(s.Close()) })
	return s, func() *coordinator.Client {
		return connect(t, coordinator.Options{Addresses: []string{s.LocalAddress()}, Patience: patience})
	}
}

type host struct {
	*coordinator.Session
	client *coordinator.Client
	g      *coordinator.Generation
}

// startJob joins n hosts, named h0 and up, and waits for their first generation.
func startJob(t testing.TB, newClient func() *coordinator.Client, n int, options coordinator.JoinOptions) []*host {
	hosts := make([]*host, n)
	options.Job, options.Output, options.MaxHosts = "job", "/out", n
	if options.MinHosts == 0 {
		options.MinHosts = n
	}
	if options.Lease == 0 {
		options.Lease = patience
	}
	options.Settle = patience
	each(hosts, func(i int, _ *host) {
		options, h := options, &host{client: newClient()}
		options.Host, options.NodeIndex = fmt.Sprint("h", i), &i
		h.Session = must(h.client.Join(t.Context(), options))
		h.g, hosts[i] = must(h.Next(t.Context())), h
	})
	t.Cleanup(func() { each(hosts, func(_ int, h *host) { h.Close() }) })
	return hosts
}

func (h *host) await(holds func(coordinator.View) bool) coordinator.View {
	for deadline := time.After(patience); ; {
		view, changed := h.View()
		if holds(view) {
			return view
		}
		select {
		case <-changed:
		case <-deadline:
			panic(fmt.Sprintf("stuck at view %+v, end %v", view, view.End))
		}
	}
}

// agree answers the first round after the given one, and returns it once decided.
func (h *host) agree(ctx context.Context, after uint64, answer func(round uint64) int64) coordinator.Round {
	id := h.await(func(v coordinator.View) bool { return v.Round != nil && v.Round.ID > after }).Round.ID
	check(h.g.Answer(ctx, id, answer(id)))
	return *h.await(func(v coordinator.View) bool { return v.Round != nil && v.Round.Decided }).Round
}

// commit makes the calls of a checkpoint's commit.
func (h *host) commit(ctx context.Context, step int64, files []byte) {
	url := fmt.Sprint("/out/", step)
	reports := must(h.g.Gather(ctx, url+" files", files))
	if h.g.Index == 0 {
		if len(reports) != len(h.g.Members) {
			panic("a report is missing")
		}
		check(h.Record(ctx, coordinator.Checkpoint{Step: step, URL: url}))
	}
	if got := must(h.g.Broadcast(ctx, url+" committed", []byte(url))); string(got) != url {
		panic("the broadcast gave " + string(got))
	}
}

func (h *host) end(t testing.TB) coordinator.End {
	_, err := h.Next(t.Context())
	end, ok := errors.AsType[*coordinator.End](err)
	if !ok {
		panic(fmt.Sprint("no end, but ", err))
	}
	return *end
}

// cluster is nodes in this process, on real sockets and files.
type cluster struct {
	network
	t      *testing.T
	dir    string
	secret *auth.Secret
	peers  []string
	nodes  map[string]*server.Server
}

func newCluster(t *testing.T, size int) *cluster {
	c := &cluster{t: t, dir: t.TempDir(), secret: auth.New(), nodes: map[string]*server.Server{}}
	c.ports = map[string]string{}
	for i := range size {
		c.peers = append(c.peers, fmt.Sprintf("node%d.test:1", i))
	}
	t.Cleanup(func() {
		for name := range c.nodes {
			c.stop(name)
		}
	})
	c.start(c.peers...)
	return c
}

func (c *cluster) options(name string) server.Options {
	options := server.Options{
		Dir: filepath.Join(c.dir, name), Secret: c.secret, Dial: c.dialer(name),
		Listener: must(net.Listen("tcp", "127.0.0.1:0")), Advertise: name, Joining: !slices.Contains(c.peers, name),
	}
	if !options.Joining {
		options.Peers = c.peers
	}
	return options
}

func (c *cluster) start(names ...string) {
	for _, name := range names {
		options := c.options(name)
		c.nodes[name] = must(server.Start(options))
		c.change(func() { c.ports[name] = options.Listener.Addr().String() })
	}
}

func (c *cluster) stop(names ...string) {
	each(names, func(_ int, name string) {
		c.change(func() { delete(c.ports, name) })
		check(c.nodes[name].Close())
	})
}

func (c *cluster) clientOptions(name string) coordinator.Options {
	return coordinator.Options{Addresses: c.peers, Secret: c.secret, Patience: patience, Dial: c.dialer(name)}
}

func (c *cluster) client() *coordinator.Client { return connect(c.t, c.clientOptions("client")) }

func (c *cluster) leader() string {
	members := must(c.client().Cluster(c.t.Context())).Members
	return members[slices.IndexFunc(members, (*pb.Member).GetLeader)].Address
}

func steps(ctx context.Context, client *coordinator.Client) (steps []int64) {
	for _, entry := range must(client.Checkpoints(ctx, coordinator.CatalogQuery{})) {
		steps = append(steps, entry.Step)
	}
	return steps
}

func record(ctx context.Context, client *coordinator.Client, step int64, deleted ...string) error {
	committed := []coordinator.Checkpoint{{Step: step, URL: fmt.Sprint("/out/", step), Reason: "interval"}}
	return client.UpdateCatalog(ctx, coordinator.CatalogUpdate{Job: "job", Output: "/out", Committed: committed, DeletedURLs: deleted})
}
