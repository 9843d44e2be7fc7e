package rig

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/internal/observe"
)

const (
	clusterPatience = time.Minute
	clusterPoll     = 20 * time.Millisecond
	// portTries allows for another process taking a node's port before the node listens on it.
	portTries = 10
)

// A Cluster is three coordinator processes on loopback.
type Cluster struct {
	executable, dir string
	addresses       []string
	nodes           [3]*observe.Job
	client          *coordinator.Client
}

// StartCluster starts the nodes, with their data and a new secret in dir, and waits for a leader.
func StartCluster(ctx context.Context, executable, dir string) (_ *Cluster, err error) {
	c, secret := &Cluster{executable: executable, dir: dir}, auth.New()
	if err := secret.Write(c.secretFile()); err != nil {
		return nil, err
	}
	if c.addresses, err = freeAddresses(len(c.nodes)); err != nil {
		return nil, err
	}
	if c.client, err = coordinator.New(coordinator.Options{Addresses: c.addresses, Secret: secret, Patience: clusterPatience}); err != nil {
		return nil, err
	}
	if err := c.Mend(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func freeAddresses(n int) (addresses []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

func (c *Cluster) secretFile() string { return filepath.Join(c.dir, "secret") }

// Flags returns what makes a job use the cluster.
func (c *Cluster) Flags() []string {
	return []string{"--coordinator", strings.Join(c.addresses, ","), "--secret-file", c.secretFile()}
}

// Mend starts the nodes that are down, and waits until the leader reaches them all.
func (c *Cluster) Mend(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, clusterPatience, fmt.Errorf("the coordinator's three nodes were not up within %v", clusterPatience))
	defer cancel()
	for i := range c.nodes {
		for try := 1; c.nodes[i] == nil; try++ {
			if err := c.startNode(ctx, i); err != nil && (try == portTries || ctx.Err() != nil) {
				return err
			} else if err != nil {
				time.Sleep(time.Duration(try) * clusterPoll)
			}
		}
	}
	for ; ctx.Err() == nil; time.Sleep(clusterPoll) {
		if _, reached, err := c.leader(ctx); err == nil && reached == len(c.nodes) {
			return nil
		}
	}
	return context.Cause(ctx)
}

func (c *Cluster) startNode(ctx context.Context, i int) error {
	node, err := spawn([]string{
		c.executable, "coordinator", "start", "--dir", filepath.Join(c.dir, fmt.Sprint("node", i)), "--secret-file", c.secretFile(),
		"--listen", c.addresses[i], "--peers", strings.Join(c.addresses, ","),
	}, nil)
	if err != nil {
		return err
	}
	c.nodes[i] = node
	if _, _, err := node.Await(ctx, 0, func(observe.Event) bool { return true }); err != nil {
		c.kill(i)
		return fmt.Errorf("start a coordinator node: %w: %s", err, lastLines(node.Stderr()))
	}
	return nil
}

// leader returns the leading node, and how many nodes it reaches.
func (c *Cluster) leader(ctx context.Context) (leader, reached int, err error) {
	status, err := c.client.Cluster(ctx)
	leader = -1
	for _, member := range status.GetMembers() {
		if member.Leader {
			leader = slices.Index(c.addresses, member.Address)
		}
		if member.Reachable {
			reached++
		}
	}
	if err == nil && leader < 0 {
		err = errors.New("the coordinator names no leader")
	}
	return leader, reached, err
}

// KillLeader sends SIGKILL to the leading node, and reaps it.
func (c *Cluster) KillLeader(ctx context.Context) error {
	leader, _, err := c.leader(ctx)
	if err == nil {
		c.kill(leader)
	}
	return err
}

// AwaitLeader returns once a node leads.
func (c *Cluster) AwaitLeader(ctx context.Context) error {
	_, _, err := c.leader(ctx)
	return err
}

func (c *Cluster) kill(i int) {
	if node := c.nodes[i]; node != nil {
		_ = node.Process().Kill()
		_, _ = node.Wait(context.Background())
		c.nodes[i] = nil
	}
}

// Close kills the nodes.
func (c *Cluster) Close() {
	c.client.Close()
	for i := range c.nodes {
		c.kill(i)
	}
}
