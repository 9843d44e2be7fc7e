package collectives_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"net"

	"golang.org/x/sync/errgroup"

	"github.com/waypost/waypost/collectives"
)

// Three ranks on two hosts add up their arrays. Here the ranks are goroutines; a process that holds
// only some of a host's ranks would get the segment from OpenSegment.
func Example() {
	segments := map[string]*collectives.Segment{}
	for host, ranks := range map[string]int{"east": 2, "west": 1} {
		segment, err := collectives.NewSegment(ranks, 1<<20)
		if err != nil {
			log.Fatal(err)
		}
		defer segment.Close()
		segments[host] = segment
	}

	var peers []collectives.Peer
	var listeners []net.Listener
	for _, host := range []string{"east", "east", "west"} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			log.Fatal(err)
		}
		listeners = append(listeners, listener)
		peers = append(peers, collectives.Peer{Host: host, Addr: listener.Addr().String()})
	}

	secret := []byte(rand.Text())
	var ranks errgroup.Group
	for rank, peer := range peers {
		ranks.Go(func() error {
			comm, err := collectives.Join(context.Background(), collectives.Config{
				Rank: rank, Peers: peers, Session: "example",
				Segment: segments[peer.Host], Listener: listeners[rank], Secret: secret,
			})
			if err != nil {
				return err
			}
			defer comm.Close()

			buf, err := collectives.Alloc[float32](comm, 2)
			if err != nil {
				return err
			}
			buf[0], buf[1] = 1, float32(10*rank)
			if err := collectives.AllReduce(comm.World(), buf, collectives.Sum); err != nil {
				return err
			}
			fmt.Println("rank", rank, "has", buf)
			return nil
		})
	}
	if err := ranks.Wait(); err != nil {
		log.Fatal(err)
	}
	// Unordered output:
	// rank 0 has [3 30]
	// rank 1 has [3 30]
	// rank 2 has [3 30]
}
