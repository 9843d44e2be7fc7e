package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/waypost/waypost/coordinator/internal/state"
	"github.com/waypost/waypost/internal/auth"
)

// DefaultElectionTimeout suits nodes within one region.
const DefaultElectionTimeout = 200 * time.Millisecond

// Options configure a node of a cluster.
type Options struct {
	Dir    string // holds the log and snapshots
	Secret *auth.Secret

	// Listen is the TCP address for both clients and peers, unless Listener is given.
	Listen   string
	Listener net.Listener
	// Advertise is the address at which peers and clients reach this node, and its identity.
	// It defaults to the address listened on.
	Advertise string

	// Peers are the first members, this node among them: the same list on each. They count only
	// while Dir is empty. With none, the node forms a cluster of one, unless it is Joining.
	Peers []string
	// Joining makes a new node wait until a cluster adds it.
	Joining bool

	// ElectionTimeout is the silence after which a leader is replaced. Failover takes up to three times that.
	ElectionTimeout time.Duration
	Log             *slog.Logger
	// Dial replaces the system's way of opening a TCP connection to a peer.
	Dial func(ctx context.Context, address string) (net.Conn, error)
}

type store interface {
	raft.LogStore
	raft.StableStore
}

// Start runs a node. It returns without waiting for the cluster to have a leader.
func Start(options Options) (_ *Server, err error) {
	s := newServer(options.Log)
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	if err := s.openPort(options.Listener, options.Listen, options.Secret, options.Dial); err != nil {
		return nil, err
	}
	s.address = cmp.Or(options.Advertise, s.port.listener.Addr().String())
	peers := slices.Compact(slices.Sorted(slices.Values(options.Peers)))
	if len(peers) == 0 {
		peers = []string{s.address}
	}
	for _, address := range append([]string{s.address}, peers...) {
		if err := checkAddress(address); err != nil {
			return nil, err
		}
	}
	if !slices.Contains(peers, s.address) {
		return nil, fmt.Errorf("this node, %s, is not among the peers %s: advertise the address by which they know it", s.address, strings.Join(peers, ","))
	}
	config := raftConfig(s.address, cmp.Or(options.ElectionTimeout, DefaultElectionTimeout), s.log)
	if err := raft.ValidateConfig(config); err != nil {
		return nil, fmt.Errorf("election timeout %v: %w", config.ElectionTimeout, err)
	}
	store, err := s.openStore(options.Dir)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", options.Dir, err)
	}
	snapshots, err := raft.NewFileSnapshotStore(options.Dir, 2, config.LogOutput)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", options.Dir, err)
	}
	transport := raft.NewNetworkTransport(raftStreams{s.port.raft, s.port, s.address}, 3, peerTimeout, config.LogOutput)
	s.closers = append(s.closers, transport)
	if !options.Joining {
		err := raft.BootstrapCluster(config, store, store, snapshots, transport, voters(peers...))
		if err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
			return nil, fmt.Errorf("form a cluster: %w", err)
		}
	}
	if err := s.run(config, store, snapshots, transport, s.port.grpc); err != nil {
		return nil, err
	}
	return s, nil
}

func checkAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" || port == "" || port == "0" || net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("others cannot reach a node at %q: advertise it as HOST:PORT", address)
	}
	return nil
}

// openStore opens the log, and refuses one that is in use, newer, or another node's.
func (s *Server) openStore(dir string) (store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	store, err := raftboltdb.New(raftboltdb.Options{
		Path:        filepath.Join(dir, "raft.db"),
		BoltOptions: &bbolt.Options{Timeout: time.Second, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, errors.New("another coordinator is using it")
	}
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, store)
	format, _ := store.GetUint64(formatKey) // a new store has neither key
	owner, _ := store.Get(addressKey)
	if err := state.CheckFormat(format); err != nil {
		return nil, err
	}
	if len(owner) > 0 && string(owner) != s.address {
		return nil, fmt.Errorf("it belongs to the node at %s, not %s: keep that address, or join with an empty folder and remove the old member", owner, s.address)
	}
	return store, errors.Join(store.SetUint64(formatKey, state.Format), store.Set(addressKey, []byte(s.address)))
}

var formatKey, addressKey = []byte("waypost-format"), []byte("waypost-address")

func voters(addresses ...string) (cluster raft.Configuration) {
	for _, address := range addresses {
		cluster.Servers = append(cluster.Servers, raft.Server{ID: raft.ServerID(address), Address: raft.ServerAddress(address)})
	}
	return cluster
}

// IsMember reports whether this node's log has it in a cluster.
func (s *Server) IsMember() bool {
	return slices.ContainsFunc(s.raft.GetConfiguration().Configuration().Servers, func(node raft.Server) bool { return string(node.ID) == s.address })
}
