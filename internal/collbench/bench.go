// Package collbench times collectives between worker processes on this machine.
package collbench

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/internal/benchproc"
)

// The transports. The loops are yardsticks, with no collective: they move what an all-reduce between
// two workers has to.
const (
	Shm      = "shm"
	TCP      = "tcp"
	CopyLoop = "copy-loop" // each worker copies its buffer
	TCPLoop  = "tcp-loop"  // the workers swap their buffers over one net.TCPConn
	TLSLoop  = "tls-loop"  // the same, under crypto/tls
)

// The operations.
const (
	AllReduce     = "allreduce"
	ReduceScatter = "reduce-scatter"
	AllGather     = "all-gather"
	Broadcast     = "broadcast" // from each rank in turn
	AllToAll      = "all-to-all"
)

var (
	transports = []string{Shm, TCP, CopyLoop, TCPLoop, TLSLoop}
	operations = []string{AllReduce, ReduceScatter, AllGather, Broadcast, AllToAll}
	reductions = map[string]collectives.Op{"sum": collectives.Sum, "min": collectives.Min, "max": collectives.Max}
)

const maxWorkers, maxCalls, maxTotalBytes = 256, 1_000_000, 16 << 30

// Options say what to time.
type Options struct {
	Operation string
	Type      string // of the elements
	Reduction string
	Transport string
	Workers   int
	PerHost   int // workers that share memory under TCP
	Encrypt   bool
	Sizes     []int // of each worker's whole buffer, in bytes
	Calls     int   // to time at each size; 0 for as many as move about 256 MiB
}

// Check reports what is wrong with the options.
func (o Options) Check() error {
	element := types[o.Type].size
	_, reduces := reductions[o.Reduction]
	switch {
	case !slices.Contains(operations, o.Operation):
		return fmt.Errorf("unknown operation %q: use one of %s", o.Operation, strings.Join(operations, ", "))
	case element == 0:
		return fmt.Errorf("unknown element type %q: use one of %s", o.Type, strings.Join(slices.Sorted(maps.Keys(types)), ", "))
	case !reduces:
		return fmt.Errorf("unknown reduction %q: use sum, min or max", o.Reduction)
	case o.Calls < 0 || o.Calls > maxCalls:
		return fmt.Errorf("time 1 to %d calls", maxCalls)
	case !slices.Contains(transports, o.Transport):
		return fmt.Errorf("unknown transport %q: use one of %s", o.Transport, strings.Join(transports, ", "))
	case o.Workers < 1 || o.Workers > maxWorkers || o.PerHost < 1:
		return fmt.Errorf("use 1 to %d workers, and at least 1 on each host", maxWorkers)
	case o.isLoop() && (o.Workers != 2 || o.PerHost != 1 || o.Operation != AllReduce):
		return fmt.Errorf("%s stands only for an %s between 2 workers", o.Transport, AllReduce)
	case len(o.Sizes) == 0 || slices.ContainsFunc(o.Sizes, func(size int) bool { return size < element || size%element != 0 }):
		return fmt.Errorf("each size must be a positive multiple of %d bytes", element)
	case o.Operation == AllToAll && slices.ContainsFunc(o.Sizes, func(size int) bool { return size%(element*o.Workers) != 0 }):
		return fmt.Errorf("%s needs equal blocks: each size must be a multiple of %d bytes", AllToAll, element*o.Workers)
	case slices.Max(o.Sizes) > maxTotalBytes/o.Workers:
		return fmt.Errorf("%d buffers of %d bytes are more than the limit of 16 GiB", o.Workers, slices.Max(o.Sizes))
	}
	return nil
}

func (o Options) isLoop() bool { return o.Transport != Shm && o.Transport != TCP }

// orders reach a worker on its standard input. Its segment and listener are descriptors 3 and 4.
type orders struct {
	Options
	Rank   int
	Peers  []collectives.Peer
	Secret []byte
}

// Run returns the median microseconds for each size, as rank 0 sees them. The worker command must
// call Work.
func Run(ctx context.Context, options Options, worker []string) ([]float64, error) {
	if options.Transport == Shm {
		options.PerHost = options.Workers
	}
	base := orders{Options: options, Secret: auth.New().Bytes()}
	files := make([][]*os.File, options.Workers)
	var segment *collectives.Segment
	for rank := range options.Workers {
		var err error
		if rank%options.PerHost == 0 {
			ranks := min(options.PerHost, options.Workers-rank)
			if segment, err = collectives.NewSegment(ranks, collectives.AllocSize(slices.Max(options.Sizes))+collectives.AllocSize(1)); err != nil {
				return nil, err
			}
			defer segment.Close()
		}
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		socket, err := listener.File()
		if err != nil {
			return nil, err
		}
		defer socket.Close()
		files[rank] = []*os.File{segment.File(), socket}
		base.Peers = append(base.Peers, collectives.Peer{Host: strconv.Itoa(rank / options.PerHost), Addr: listener.Addr().String()})
	}
	results := make([][]float64, options.Workers)
	workers, ctx := errgroup.WithContext(ctx)
	for rank := range options.Workers {
		orders := base
		orders.Rank = rank
		workers.Go(func() error { return benchproc.Run(ctx, worker, rank, orders, &results[rank], files[rank]...) })
	}
	err := workers.Wait()
	return results[0], err
}

// Work is a worker process's part of Run.
func Work(stdin io.Reader, stdout io.Writer) error {
	return benchproc.Work(stdin, stdout, orders.measure)
}
