package coordinatorcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/waypost/waypost/cmd/cli/internal/connect"
	"github.com/waypost/waypost/cmd/cli/internal/ui"
	"github.com/waypost/waypost/coordinator/server"
	"github.com/waypost/waypost/internal/auth"
)

func startCommand() *cobra.Command {
	var options server.Options
	join := connect.Flags{Timeout: time.Minute}
	cmd := &cobra.Command{
		Use:   "start --dir DIR",
		Short: "Run one node of a cluster",
		Long: `Run one node of a cluster.

Give the first nodes the same --peers, and a later one --join. With neither, the node is a
cluster of one. Start it again with the same flags after a stop.`,
		Example: `  waypost coordinator start --dir /var/lib/waypost --advertise a:7070 --peers a:7070,b:7070,c:7070
  waypost coordinator start --dir /var/lib/waypost --advertise d:7070 --join a:7070,b:7070`,
		Args: ui.Args(),
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Dir, "dir", "", "the folder for the log and snapshots")
	flags.StringVar(&options.Advertise, "advertise", "", "the `HOST:PORT` at which others reach this node (default --listen)")
	flags.StringVar(&options.Listen, "listen", "", "the `ADDRESS` to listen on (default the port of --advertise, or else 127.0.0.1:7070)")
	flags.StringSliceVar(&options.Peers, "peers", nil, "the first members, this one among them, as `HOST:PORT,...`")
	flags.StringSliceVar(&join.Addresses, "join", nil, "nodes of a running cluster to join, as `HOST:PORT,...`")
	flags.DurationVar(&options.ElectionTimeout, "election-timeout", server.DefaultElectionTimeout, "the silence after which a leader is replaced")
	connect.SecretFlag(cmd, &join.SecretFile)
	serving := addServeFlags(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("dir"))
	cmd.MarkFlagsMutuallyExclusive("peers", "join")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if options.Secret, err = connect.LoadSecret(join.SecretFile); err != nil {
			return err
		}
		if options.Listen == "" {
			options.Listen = "127.0.0.1:7070"
			if colon := strings.LastIndex(options.Advertise, ":"); colon >= 0 {
				options.Listen = options.Advertise[colon:]
			}
		}
		options.Joining = len(join.Addresses) > 0
		return serving.serve(cmd, []server.Options{options}, func(ctx context.Context, nodes []*server.Server) error {
			if options.Joining && !nodes[0].IsMember() {
				client, err := join.Client()
				if err != nil {
					return err
				}
				defer client.Close()
				if err := client.AddMember(ctx, nodes[0].Address()); err != nil {
					return fmt.Errorf("join the cluster: %w", err)
				}
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "serving at %s\n", nodes[0].Address())
			return err
		})
	}
	return cmd
}

func localCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "local",
		Short:   "Run a three-node cluster on this machine, to try",
		Example: "  waypost coordinator local --dir cluster",
		Args:    ui.Args(),
	}
	dir := cmd.Flags().String("dir", "waypost-cluster", "keep the nodes' data and a new secret in `DIR`")
	port := cmd.Flags().Int("port", 7070, "listen on 127.0.0.1 at `PORT` and the next two; 0 for any")
	serving := addServeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *port < 0 || *port > 65533 {
			return ui.Usagef("--port %d: want 0 to 65533", *port)
		}
		path, err := filepath.Abs(filepath.Join(*dir, "secret"))
		if err = errors.Join(err, os.MkdirAll(*dir, 0o700)); err != nil {
			return err
		}
		if err := auth.New().Write(path); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		secret, err := auth.Load(path)
		if err != nil {
			return err
		}
		peers := make([]string, 3)
		var options []server.Options
		for i := range peers {
			listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", *port+min(*port, 1)*i))
			if err != nil {
				return fmt.Errorf("%w: choose another --port", err)
			}
			defer listener.Close()
			peers[i] = listener.Addr().String()
			options = append(options, server.Options{Dir: filepath.Join(*dir, fmt.Sprint("node", i)), Secret: secret, Listener: listener, Advertise: peers[i], Peers: peers})
		}
		return serving.serve(cmd, options, func(context.Context, []*server.Server) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Three nodes are running until Ctrl-C. In another terminal:\n"+
				"  export %s='%s'\n  waypost coordinator status --coordinator %s\n",
				auth.Env, strings.ReplaceAll(path, "'", `'\''`), strings.Join(peers, ","))
			return err
		})
	}
	return cmd
}

type serveFlags struct {
	noticeWait, drain time.Duration
	page              *connect.PageFlags
}

func addServeFlags(cmd *cobra.Command) *serveFlags {
	f := &serveFlags{page: connect.AddPageFlags(cmd)}
	cmd.Flags().DurationVar(&f.noticeWait, "notice-wait", 2*time.Second, "after a signal, how long to wait for running jobs' own notices")
	cmd.Flags().DurationVar(&f.drain, "drain-timeout", 2*time.Minute, "after a signal, the longest to stay up for jobs' preemption saves")
	return f
}

// serve runs nodes until a signal, and then drains them. A second signal ends the draining.
func (f *serveFlags) serve(cmd *cobra.Command, options []server.Options, started func(context.Context, []*server.Server) error) (err error) {
	page, err := f.page.Address()
	if err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	signalled, release := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
	defer release()
	running, fail := context.WithCancelCause(signalled)
	defer fail(nil)
	var nodes []*server.Server
	var addresses []string
	for _, o := range options {
		o.Log = log.With("node", cmp.Or(o.Advertise, o.Listen))
		node, startErr := server.Start(o)
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, node.Close()) }()
		context.AfterFunc(node.Context(), func() { fail(context.Cause(node.Context())) })
		nodes, addresses = append(nodes, node), append(addresses, node.Address())
	}
	if err := started(running, nodes); err != nil {
		return err
	}
	defer servePage(cmd, page, f.page.Steering(), addresses, options[0].Secret)()
	if <-running.Done(); signalled.Err() == nil {
		return context.Cause(running)
	}

	again, releaseAgain := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
	defer releaseAgain()
	ctx, cancel := context.WithTimeout(again, f.drain)
	defer cancel()
	log.Info("stopping once no job is saving; signal again to stop now")
	var drains errgroup.Group
	for _, node := range nodes {
		drains.Go(func() error { return node.Drain(ctx, f.noticeWait) })
	}
	return drains.Wait()
}
