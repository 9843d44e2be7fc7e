package server

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/waypost/waypost/coordinator/internal/wire"
	"github.com/waypost/waypost/internal/auth"
)

// EmbedOptions configure an embedded coordinator. The zero value serves only this user on this host.
type EmbedOptions struct {
	// Listen is a TCP address to serve as well, to holders of Secret.
	Listen string
	Secret *auth.Secret
}

// Embed starts a one-node coordinator and waits until it leads. Its log is an unlinked file that is
// never synced: checkpoints are found in storage, so nothing here has to outlive the process.
func Embed(options EmbedOptions) (_ *Server, err error) {
	s := newServer(nil)
	defer func() {
		if err != nil {
			err = fmt.Errorf("start the embedded coordinator: %w", errors.Join(err, s.Close()))
		}
	}()
	local, err := wire.ListenLocal()
	if err != nil {
		return nil, err
	}
	s.local, s.closers = local.Addr().String(), append(s.closers, local)
	listeners := []net.Listener{local}
	if options.Listen != "" {
		if err := s.openPort(nil, options.Listen, options.Secret, nil); err != nil {
			return nil, err
		}
		s.port.raft.Close()
		s.address, listeners = s.port.listener.Addr().String(), append(listeners, s.port.grpc)
	}
	store, err := raftboltdb.New(raftboltdb.Options{
		Path:        "waypost-coordinator",
		NoSync:      true,
		BoltOptions: &bbolt.Options{NoSync: true, NoGrowSync: true, NoFreelistSync: true, OpenFile: openUnlinked},
	})
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, store)

	config := raftConfig(embeddedID, time.Minute, s.log)
	config.HeartbeatTimeout, config.ElectionTimeout = 2*time.Minute, 2*time.Minute
	_, transport := raft.NewInmemTransport(embeddedID)
	snapshots := raft.NewInmemSnapshotStore()
	if err := raft.BootstrapCluster(config, store, store, snapshots, transport, voters(embeddedID)); err != nil {
		return nil, err
	}
	if err := s.run(config, store, snapshots, transport, listeners...); err != nil {
		return nil, err
	}
	// Long timeouts keep a lone node idle, and shortening one makes it hold its election at once.
	shorter := s.raft.ReloadableConfig()
	shorter.HeartbeatTimeout = time.Minute
	if err := s.raft.ReloadConfig(shorter); err != nil {
		return nil, err
	}
	for deadline := time.After(time.Minute); ; {
		changed := s.fsm.topics.wait(leadership)
		if s.reign.Load() != nil {
			return s, nil
		}
		select {
		case <-changed:
		case <-deadline:
			return nil, errors.New("it did not elect itself within a minute")
		}
	}
}

const embeddedID = "embedded"
