package collbench

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"slices"
	"time"

	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/internal/auth"
)

func (o orders) measure() ([]float64, error) {
	socket := os.NewFile(4, "listener")
	listener, err := net.FileListener(socket)
	if err := errors.Join(err, socket.Close()); err != nil {
		return nil, err
	}
	if o.Transport == TLSLoop {
		return o.measureLoop(listener)
	}
	segment, err := collectives.OpenSegment(os.NewFile(3, "segment"))
	if err != nil {
		return nil, err
	}
	defer segment.Close()
	comm, err := collectives.Join(context.Background(), collectives.Config{
		Rank: o.Rank, Peers: o.Peers, Segment: segment, Listener: listener, Secret: o.Secret, Unencrypted: !o.Encrypt,
	})
	if err != nil {
		return nil, err
	}
	defer comm.Close()
	buf, err := collectives.Alloc[float32](comm, slices.Max(o.Sizes)/4)
	if err != nil {
		return nil, err
	}
	if err := o.verify(comm.World(), buf); err != nil {
		return nil, err
	}
	clear(buf)
	if err := settle(comm.World(), buf[:1]); err != nil {
		return nil, err
	}
	return o.medians(func(size int) error { return o.operate(comm.World(), buf[:size/4]) })
}

// settle keeps the workers busy for 50 ms. They are not bound to cores, and two that start on the
// same one share it until the kernel notices. It leaves flag zero.
func settle(g *collectives.Group, flag []float32) error {
	defer clear(flag)
	for start := time.Now(); flag[0] == 0; {
		if time.Since(start) > 50*time.Millisecond {
			flag[0] = 1
		}
		if err := collectives.AllReduce(g, flag, collectives.Max); err != nil {
			return err
		}
	}
	return nil
}

func (o orders) operate(g *collectives.Group, buf []float32) error {
	switch o.Operation {
	case ReduceScatter:
		return collectives.ReduceScatter(g, buf, collectives.Sum)
	case AllGather:
		return collectives.AllGather(g, buf)
	}
	return collectives.AllReduce(g, buf, collectives.Sum)
}

// verify checks the result of one untimed call at each size.
func (o orders) verify(g *collectives.Group, buf []float32) error {
	for _, size := range o.Sizes {
		buf := buf[:size/4]
		for i := range buf {
			buf[i] = float32(i%251 + o.Rank)
		}
		if err := o.operate(g, buf); err != nil {
			return err
		}
		for owner := range o.Workers {
			span := g.Span(len(buf), owner)
			for i := span.Start; i < span.End && (owner == o.Rank || o.Operation != ReduceScatter); i++ {
				want := i%251*o.Workers + o.Workers*(o.Workers-1)/2
				if o.Operation == AllGather {
					want = i%251 + owner
				}
				if buf[i] != float32(want) {
					return fmt.Errorf("%s of %d bytes: element %d is %g, not %d", o.Operation, size, i, buf[i], want)
				}
			}
		}
	}
	return nil
}

// measureLoop sends and receives at once what an all-reduce between two ranks has to.
func (o orders) measureLoop(listener net.Listener) ([]float64, error) {
	secret, err := auth.Parse(o.Secret)
	if err != nil {
		return nil, err
	}
	var conn net.Conn
	if o.Rank == 0 {
		conn, err = tls.NewListener(listener, secret.Server()).Accept()
	} else {
		conn, err = tls.Dial("tcp", o.Peers[0].Addr, secret.Client())
	}
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	out, in := make([]byte, slices.Max(o.Sizes)), make([]byte, slices.Max(o.Sizes))
	sent := make(chan error)
	return o.medians(func(size int) error {
		if err := conn.SetDeadline(time.Now().Add(collectives.DefaultTimeout)); err != nil {
			return err
		}
		go func() {
			_, err := conn.Write(out[:size])
			sent <- err
		}()
		_, err := io.ReadFull(conn, in[:size])
		return errors.Join(err, <-sent)
	})
}

// medians times between 15 and 1,000 calls at each size, about 256 MiB in all, back to back.
func (o orders) medians(call func(size int) error) ([]float64, error) {
	var medians []float64
	for _, size := range o.Sizes {
		times := make([]time.Duration, max(15, min(1000, (256<<20)/size)))
		for i := range times {
			start := time.Now()
			if err := call(size); err != nil {
				return nil, err
			}
			times[i] = time.Since(start)
		}
		slices.Sort(times)
		median := (times[(len(times)-1)/2] + times[len(times)/2]) / 2
		medians = append(medians, math.Round(float64(median)/100)/10)
	}
	return medians, nil
}
