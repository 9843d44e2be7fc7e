package run_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/waypost/waypost/agent"
	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/agent/internal/link"
	"github.com/waypost/waypost/agent/run"
	"github.com/waypost/waypost/agent/run/internal/protocol"
	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/internal/jobtest"
	"github.com/waypost/waypost/internal/shm"
	"github.com/waypost/waypost/internal/usersock"
	"github.com/waypost/waypost/sharding"
)

const patience = 2 * time.Minute // only a hang should reach it

// A testClient is a rank that speaks docs/protocol.md. It panics with its errors, which runRanks reports.
type testClient struct {
	rank    int
	conn    *link.Conn
	page    *protocol.Page
	staging []byte
	lastID  int
	early   []answer // to other requests than the one awaited
	mapped  []*shm.Segment
}

type answer struct {
	protocol.Reply
	memory []byte
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ensure(holds bool, format string, args ...any) {
	if !holds {
		panic(fmt.Errorf(format, args...))
	}
}

// runRanks runs body for each rank of a job whose agents are in this process, and returns their errors.
func runRanks(t *testing.T, out string, hosts, workers int, body func(*testClient)) (agentErrors error) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	master, secret, agents, ranks := jobtest.FreeAddress(t), auth.New(), make(chan error), make(chan any)
	for host := range hosts {
		config := agent.Config{
			Job: "test", Out: out, MinNodes: hosts, MaxNodes: hosts, NodeRank: &host, Master: master, Secret: secret,
			Grace: patience, Heartbeat: patience, StartTimeout: patience, Events: func(event.Event) {},
		}
		first, starter, err := link.Pair()
		ensure(err == nil, "%v", err)
		socket := usersock.Dir() + "waypost-test-" + rand.Text()[:12]
		go func() {
			agents <- run.Attach(ctx, config, run.AttachOptions{Starter: starter, Socket: socket, First: host * workers, Workers: workers, World: hosts * workers})
		}()
		// The first rank's welcome shows that the agent listens for the others.
		clients := []*testClient{hello(first, 0)}
		for local := 1; local < workers; local++ {
			clients = append(clients, hello(link.New(must(net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: socket}))), local))
		}
		for _, c := range clients {
			go func() {
				defer func() {
					c.conn.Close()
					for _, segment := range c.mapped {
						segment.Close()
					}
					ranks <- recover()
				}()
				body(c)
			}()
		}
	}
	for range hosts * workers {
		if problem := <-ranks; problem != nil {
			t.Error(problem)
		}
	}
	for range hosts {
		agentErrors = errors.Join(agentErrors, <-agents)
	}
	return agentErrors
}

func hello(conn *link.Conn, local int) *testClient {
	_ = conn.Socket().SetDeadline(time.Now().Add(patience))
	c := &testClient{conn: conn}
	welcome := c.call(protocol.Request{Type: protocol.Hello, Version: protocol.Version, LocalRank: local})
	c.rank, c.page = welcome.Rank, &shm.Slice[protocol.Page](welcome.memory)[0]
	return c
}

func (c *testClient) send(request protocol.Request) int {
	c.lastID++
	request.ID, request.Manager = cmp.Or(request.ID, c.lastID), 1
	err := protocol.Write(c.conn, request)
	ensure(err == nil, "rank %d: %v", c.rank, err)
	return request.ID
}

// next returns the next answer to a request.
func (c *testClient) next(id int) answer {
	for i := 0; ; i++ {
		if i == len(c.early) {
			var a answer
			err := protocol.Read(c.conn, &a.Reply)
			ensure(err == nil && a.Type != protocol.Fatal, "rank %d: %v %v", c.rank, err, a.Error)
			if a.Attached {
				segment := must(shm.Map(must(c.conn.Take(1))[0]))
				a.memory, c.mapped = segment.Bytes(), append(c.mapped, segment)
			}
			c.early = append(c.early, a)
		}
		if a := c.early[i]; a.ID == id {
			c.early = slices.Delete(c.early, i, i+1)
			return a
		}
	}
}

// outcome returns the last answer to a request.
func (c *testClient) outcome(id int) answer {
	for {
		if a := c.next(id); a.Type == protocol.Done {
			return a
		}
	}
}

func (c *testClient) call(request protocol.Request) answer {
	a := c.outcome(c.send(request))
	ensure(a.Error == nil, "rank %d's %s: %v", c.rank, request.Type, a.Error)
	return a
}

func (c *testClient) open(out string) {
	c.call(protocol.Request{Type: protocol.Open, Options: &protocol.Options{Out: out}})
	c.staging = c.call(protocol.Request{Type: protocol.Reserve, Bytes: 2 * stripe}).memory
}

// stripe is each rank's share of the tensor "w". It takes several chunks to restore.
const stripe = 5 << 20

func bytesKind(size, offset, n int, layout sharding.Kind) protocol.Kind {
	return protocol.Kind{DType: tensor.U8, Shape: []int{size}, Layout: sharding.Layout{Kind: layout}, Boxes: []sharding.Box{{Offset: []int{offset}, Shape: []int{n}}}}
}

// save hands over a stripe of "w" that is filled with step + rank, and the one-byte buffer "mean".
func (c *testClient) save(step int64, world int, mean byte, reason string) int {
	copy(c.staging, bytes.Repeat([]byte{byte(int(step) + c.rank)}, stripe))
	c.staging[stripe] = mean
	return c.send(protocol.Request{Type: protocol.Save, Step: &step, Reason: reason, State: &protocol.State{
		Tree:    json.RawMessage(`{"dict":["w",{"tensor":0},"mean",{"tensor":1}]}`),
		Kinds:   []protocol.Kind{bytesKind(world*stripe, c.rank*stripe, stripe, sharding.Custom), bytesKind(1, 0, 1, sharding.Replicated)},
		Tensors: []int{0, 1}, Buffers: []int{1},
	}})
}

// restore returns the latest step, and all of every tensor that it offers, end to end.
func (c *testClient) restore() (step int64, data []byte) {
	id := c.send(protocol.Request{Type: protocol.Restore})
	var window []byte
	for {
		switch a := c.next(id); a.Type {
		case protocol.Offered:
			want := protocol.Request{Type: protocol.Want, ID: id, State: &protocol.State{Tensors: a.Offer.Tensors}}
			for _, kind := range a.Offer.Kinds {
				want.State.Kinds = append(want.State.Kinds, bytesKind(kind.Shape[0], 0, kind.Shape[0], sharding.Custom))
			}
			for i := range a.Offer.Tensors {
				want.Sources = append(want.Sources, i)
			}
			window, data = a.memory, nil
			c.send(want)
		case protocol.Chunk:
			data = append(data, window[a.Offset:][:a.Bytes]...)
			c.send(protocol.Request{Type: protocol.Took, ID: id})
		default:
			ensure(a.Error == nil, "rank %d's restore: %v", c.rank, a.Error)
			return a.Step, data
		}
	}
}

// reach passes the boundary after step.
func (c *testClient) reach(step int64) protocol.Verdict {
	c.page.Ring[c.page.Count.Load()%int64(len(c.page.Ring))].Step.Store(step)
	c.page.Count.Add(1)
	c.page.Reached.Store(step)
	if c.page.Signal.Load() == 0 && c.page.Open.Load() == 0 {
		return protocol.Verdict{}
	}
	return *c.call(protocol.Request{Type: protocol.Reach, Step: &step}).Verdict
}
