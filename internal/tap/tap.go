// Package tap lets a drill stand at a job's step boundaries and storage calls, to hold the job
// there or to make a call fail. It does nothing unless the drill has set Env.
//
// Each question is a connection to the drill's socket: one line of JSON, and one in reply.
package tap

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"syscall"
)

// Env names the variable that holds the path of the drill's socket.
const Env = "WAYPOST_DRILL"

var socket = os.Getenv(Env)

// Active reports whether a drill started this process.
func Active() bool { return socket != "" }

// An Op says what a Question is about.
type Op string

// The places where a job asks.
const (
	Resume  Op = "resume"  // a worker has the state of Step, and is about to train on
	Step    Op = "step"    // a worker has completed Step, and has not saved it yet
	Echoed  Op = "echoed"  // the save that Answer.Echo asked for has committed
	Slots   Op = "slots"   // here is what Answer.Slots asked for
	Write   Op = "write"   // the agent is about to write to Path
	Request Op = "request" // it is about to make any other request to a bucket
)

// A Question waits for the drill's Answer.
type Question struct {
	Op   Op     `json:"op"`
	Path string `json:"path,omitempty"`

	Life  string `json:"life,omitempty"` // equal for the workers of one generation
	PID   int    `json:"pid,omitempty"`
	Rank  int    `json:"rank,omitempty"`  // the worker's first
	Ranks int    `json:"ranks,omitempty"` // how many it hosts
	World int    `json:"world,omitempty"` // how many there are
	Step  int64  `json:"step,omitempty"`
	// Slots names the tensors that each of a script's optimizers keeps for a parameter.
	Slots map[string][]string `json:"slots,omitempty"`
}

// An Answer lets the job go on. The zero value changes nothing.
type Answer struct {
	// Errno or Status, an HTTP one, fail a storage call. With After, the call is made first.
	Errno  syscall.Errno `json:"errno,omitempty"`
	Status int           `json:"status,omitempty"`
	After  bool          `json:"after,omitempty"`

	// Echo makes a script save what it has just restored, Slots describe its optimizers, and Finish
	// save and exit.
	Echo   bool `json:"echo,omitempty"`
	Slots  bool `json:"slots,omitempty"`
	Finish bool `json:"finish,omitempty"`
}

// Ask waits for the drill's answer. It fails if the drill is gone, so that its job ends too.
func Ask(ctx context.Context, q Question) (a Answer, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		if err = json.NewEncoder(conn).Encode(q); err == nil {
			err = json.NewDecoder(conn).Decode(&a)
		}
	}
	switch {
	case err == nil:
		return a, nil
	case ctx.Err() != nil:
		return a, context.Cause(ctx)
	}
	return a, fmt.Errorf("%s is set, but no drill answers there: %s", Env, err.Error()) // unwrapped, so that no store retries it
}

// Serve answers each question on a goroutine of its own, until listener is closed.
func Serve(listener net.Listener, answer func(Question) Answer) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			var q Question
			if json.NewDecoder(conn).Decode(&q) == nil {
				_ = json.NewEncoder(conn).Encode(answer(q)) // the asker may have been killed
			}
		}()
	}
}
