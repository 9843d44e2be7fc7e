package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/coordinator/server"
)

const (
	reachTimeout = 10 * time.Second
	// settleTime lets the other hosts, which are in the same position, speak to a node before it goes.
	settleTime = 2 * time.Second
)

// A listener holds the coordinator's port from the checks on and, in a cluster, becomes its node.
type listener struct {
	net.Listener
	node *server.Server
	dir  string
}

// listen opens address, or returns nil if that is empty.
func listen(address string) (*listener, error) {
	if address == "" {
		return nil, nil
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	// A name, or an address that is translated on the way, may lead to any interface.
	if net.ParseIP(host) == nil {
		address = ":" + port
	}
	socket, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		socket, err = net.Listen("tcp", ":"+port)
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("port %s is in use: is the job already running? If it is another, choose a free --port", port)
	} else if err != nil {
		return nil, err
	}
	return &listener{Listener: socket}, nil
}

func reach(addresses []string, timeout time.Duration) error {
	for _, address := range addresses {
		conn, err := net.DialTimeout("tcp", address, min(timeout, reachTimeout))
		if err != nil {
			return fmt.Errorf("it cannot reach the coordinator at %s (%w): open that port between the hosts, "+
				"or give the address that they know each other by, as HOST=ADDRESS", address, err)
		}
		conn.Close()
	}
	return nil
}

// serve starts this host's node or, without a cluster, frees the port for the agent.
func (l *listener) serve(order *Order, secret *coordinator.Secret) (err error) {
	if l == nil {
		return nil
	}
	if len(order.Cluster) == 0 {
		return l.Close()
	}
	if l.dir, err = os.MkdirTemp("", "waypost-coordinator-"); err != nil {
		return err
	}
	l.node, err = server.Start(server.Options{Dir: l.dir, Secret: secret, Listener: l.Listener, Advertise: order.Listen, Peers: order.Cluster})
	return err
}

func (l *listener) hasNode() bool { return l != nil && l.node != nil }

// awaitEnd waits until the job has ended, or its cluster no longer answers.
func awaitEnd(ctx context.Context, order *Order, secret *coordinator.Secret) {
	client, err := coordinator.New(coordinator.Options{Addresses: order.Cluster, Secret: secret, Patience: order.Timeout})
	if err != nil {
		return
	}
	defer client.Close()
	for {
		job, err := client.Job(ctx, order.Job)
		select {
		case <-time.After(settleTime):
		case <-ctx.Done():
		}
		if err != nil || job.End != nil {
			return
		}
	}
}

// drain keeps a node up for the saves that other hosts are making.
func (l *listener) drain(timeout time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	_ = l.node.Drain(ctx, settleTime) // the node goes in any case, and there is nobody to tell
}

func (l *listener) close() {
	if l == nil {
		return
	}
	if l.node != nil {
		l.node.Close()
	}
	l.Close()
	if l.dir != "" {
		os.RemoveAll(l.dir)
	}
}
