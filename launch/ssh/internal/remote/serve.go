package remote

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// orderTimeout bounds the wait for the Order, which holds the timeout for the rest.
const orderTimeout = time.Minute

// A host serves one launcher.
type host struct {
	Order
	requests chan Request
	reports  chan Report
	// link ends when the launcher closes the connection or falls silent.
	link context.Context

	coordinator *listener
}

// Serve does a launcher's bidding until the agent has exited and no other host needs this one.
// Unless it was told to detach, the loss of the launcher preempts the agent.
func Serve(in io.Reader, out io.Writer) error {
	// Caught rather than ignored, since the agent would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP)
	link, cut := context.WithCancelCause(context.Background())
	defer cut(nil)
	h := &host{requests: make(chan Request), reports: make(chan Report), link: link}
	go h.receive(in, cut)
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		encoder := gob.NewEncoder(out)
		for report := range h.reports {
			if err := encoder.Encode(report); err != nil {
				cut(err)
			}
		}
	}()

	err := h.prepare()
	if err == nil {
		err = h.run()
	}
	if err != nil {
		h.report(Report{Kind: Failed, Text: err.Error()})
	}
	h.coordinator.close()
	close(h.reports)
	select {
	case <-sent:
	case <-link.Done():
	}
	return err
}

func (h *host) receive(in io.Reader, cut context.CancelCauseFunc) {
	timeout := orderTimeout
	silence := time.AfterFunc(timeout, func() { cut(errors.New("the launcher fell silent")) })
	for decoder := gob.NewDecoder(in); ; silence.Reset(timeout) {
		var request Request
		if err := decoder.Decode(&request); err != nil {
			cut(fmt.Errorf("the launcher has gone: %w", err))
			return
		}
		silence.Stop()
		if request.Order != nil {
			timeout = request.Order.Timeout
		}
		if request.Step != Ping {
			h.requests <- request
		}
	}
}

// report never blocks for longer than the link lasts, so a dead one cannot hold up the agent.
func (h *host) report(report Report) {
	select {
	case h.reports <- report:
	case <-h.link.Done():
	}
}

// await returns the next request, which must be for step.
func (h *host) await(step Step) (Request, error) {
	select {
	case request := <-h.requests:
		if request.Step != step {
			return request, fmt.Errorf("the launcher asked for step %d where %d was due", request.Step, step)
		}
		return request, nil
	case <-h.link.Done():
		return Request{}, context.Cause(h.link)
	}
}

// prepare serves the requests up to Start.
func (h *host) prepare() error {
	request, err := h.await(Prepare)
	if err != nil {
		return err
	}
	if request.Order == nil || request.Order.Version != Version {
		return errors.New("--binary is another version of waypost than the launcher")
	}
	h.Order = *request.Order
	if err := h.checkFolders(); err != nil {
		return err
	}
	if h.coordinator, err = listen(h.Listen); err != nil {
		return err
	}
	h.report(Report{Kind: Ready})

	if _, err := h.await(Reach); err != nil {
		return err
	}
	if err := reach(h.Reach, h.Timeout); err != nil {
		return err
	}
	if err := h.receiveFiles(); err != nil {
		return err
	}
	_, err = h.await(Start)
	return err
}
