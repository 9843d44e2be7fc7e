package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/coordinator/server"
)

// lingerTime bounds how long an embedded coordinator waits for the other hosts to leave.
const lingerTime = 10 * time.Second

// A connection is a client of the job's coordinator, and the coordinator too if it runs here.
type connection struct {
	client *coordinator.Client
	server *server.Server
}

func connect(config Config) (*connection, error) {
	c := &connection{}
	options := coordinator.Options{Addresses: config.Coordinator, Secret: config.Secret, Patience: config.Patience}
	if len(config.Coordinator) == 0 {
		var err error
		if c.server, err = embed(config); err != nil {
			return nil, fmt.Errorf("start the coordinator: %w", err)
		}
		if c.server != nil {
			options.Addresses, options.Secret = []string{c.server.LocalAddress()}, nil
		} else {
			// An embedded coordinator that falls silent has gone with its host, for good.
			options.Addresses, options.Patience = []string{config.Master}, min(config.Heartbeat, config.StartTimeout)
		}
	}
	var err error
	if c.client, err = coordinator.New(options); err != nil && c.server != nil {
		c.server.Close()
	}
	return c, err
}

// embed starts the coordinator if this is the job's first host: the one of node rank 0 or, where
// hosts have no ranks, the first to listen at the master's address.
func embed(config Config) (*server.Server, error) {
	if config.MaxNodes <= 1 {
		return server.Embed(server.EmbedOptions{})
	}
	host, port, err := net.SplitHostPort(config.Master)
	if err != nil {
		return nil, err
	}
	ranked := config.NodeRank != nil
	if ranked && *config.NodeRank != 0 || !ranked && !isLocal(host) {
		return nil, nil
	}
	// A name may mean a loopback address here and another to the other hosts.
	if ip := net.ParseIP(host); host != "localhost" && (ip == nil || !isLocal(host)) {
		host = ""
	}
	embedded, err := server.Embed(server.EmbedOptions{Listen: net.JoinHostPort(host, port), Secret: config.Secret})
	if errors.Is(err, syscall.EADDRINUSE) {
		if !ranked {
			return nil, nil
		}
		err = fmt.Errorf("%w; is node rank 0 already running? If not, choose another port with --master HOST:PORT", err)
	}
	return embedded, err
}

func (c *connection) close() {
	c.client.Close()
	if c.server != nil {
		ctx, cancel := context.WithTimeout(context.Background(), lingerTime)
		defer cancel()
		_ = c.server.Linger(ctx) // a host that is still there finds the coordinator gone
		c.server.Close()
	}
}
