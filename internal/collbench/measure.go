package collbench

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"slices"
	"time"

	"github.com/waypost/waypost/collectives"
	"github.com/waypost/waypost/internal/auth"
	"github.com/waypost/waypost/internal/pacing"
)

func (o orders) measure() ([]float64, error) {
	socket := os.NewFile(4, "listener")
	listener, err := net.FileListener(socket)
	if err := errors.Join(err, socket.Close()); err != nil {
		return nil, err
	}
	if o.isLoop() {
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
	return types[o.Type].measure(o, comm)
}

// settle keeps the workers busy for 50 ms. They are not bound to cores, and two that start on the
// same one share it until the kernel notices.
func settle(comm *collectives.Comm) error {
	flag, err := collectives.Alloc[uint8](comm, 1)
	for start := time.Now(); err == nil && flag[0] == 0; {
		if time.Since(start) > 50*time.Millisecond {
			flag[0] = 1
		}
		err = collectives.AllReduce(comm.World(), flag, collectives.Max)
	}
	return err
}

// connect returns a bare loop's connection, which has the congestion control of a collective's.
func (o orders) connect(listener net.Listener) (net.Conn, error) {
	secret, err := auth.Parse(o.Secret)
	if err != nil {
		return nil, err
	}
	var conn net.Conn
	if o.Rank == 0 {
		conn, err = listener.Accept()
	} else {
		conn, err = net.Dial("tcp", o.Peers[0].Addr)
	}
	if err != nil {
		return nil, err
	}
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { pacing.Stop(int(fd)) })
	}
	switch {
	case err != nil:
		return nil, errors.Join(err, conn.Close())
	case o.Transport == TCPLoop:
		return conn, nil
	case o.Rank == 0:
		return tls.Server(conn, secret.Server()), nil
	}
	return tls.Client(conn, secret.Client()), nil
}

// measureLoop sends and receives at once.
func (o orders) measureLoop(listener net.Listener) ([]float64, error) {
	out, in := bytes.Repeat([]byte{1}, slices.Max(o.Sizes)), make([]byte, slices.Max(o.Sizes))
	if o.Transport == CopyLoop {
		return o.medians(func(size int) error {
			copy(in, out[:size])
			return nil
		})
	}
	conn, err := o.connect(listener)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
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

// medians times calls back to back at each size.
func (o orders) medians(call func(size int) error) ([]float64, error) {
	var medians []float64
	for _, size := range o.Sizes {
		times := make([]time.Duration, cmp.Or(o.Calls, max(15, min(1000, (256<<20)/size))))
		for i := range times {
			start := time.Now()
			if err := call(size); err != nil {
				return nil, err
			}
			times[i] = time.Since(start)
		}
		slices.Sort(times)
		median := (times[(len(times)-1)/2] + times[len(times)/2]) / 2
		if o.Operation == Broadcast {
			median /= time.Duration(o.Workers)
		}
		medians = append(medians, math.Round(float64(median)/10)/100)
	}
	return medians, nil
}
