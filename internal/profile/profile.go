// Package profile takes a capture of all ranks of a running job, through its coordinator.
//
// The hosts are asked twice. First each starts to record and names its first step. Then all record
// on from the highest of those, so that they have whole steps in common.
package profile

import (
	"bytes"
	"compress/flate"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/waypost/waypost/coordinator"
	"github.com/waypost/waypost/internal/trace"
)

// The topics of the two questions.
const (
	RecordTopic  = "profile/record"  // gets the first step
	CollectTopic = "profile/collect" // has a trace.Order, and gets the host's ranks on the leader's clock
)

// Encode makes a question's body or a reply.
func Encode(value any) ([]byte, error) {
	var encoded bytes.Buffer
	zipper, _ := flate.NewWriter(&encoded, flate.BestSpeed) // the level is valid
	err := errors.Join(gob.NewEncoder(zipper).Encode(value), zipper.Close())
	return encoded.Bytes(), err
}

// Decode undoes Encode.
func Decode[T any](encoded []byte) (value T, err error) {
	if err = gob.NewDecoder(flate.NewReader(bytes.NewReader(encoded))).Decode(&value); err != nil {
		err = fmt.Errorf("use one version of waypost on all hosts: %w", err)
	}
	return value, err
}

func ask[T any](ctx context.Context, client *coordinator.Client, job, topic string, body []byte) ([]T, error) {
	replies, err := client.Ask(ctx, job, coordinator.Question{Topic: topic, Body: body, All: true})
	values := make([]T, len(replies))
	for i := 0; i < len(replies) && err == nil; i++ {
		values[i], err = Decode[T](replies[i])
	}
	return values, err
}

// Take captures a job. An order with a First step is for ranks that are recording already.
func Take(ctx context.Context, client *coordinator.Client, job string, order trace.Order) (*trace.Capture, error) {
	if order.First == 0 {
		firsts, err := ask[int64](ctx, client, job, RecordTopic, nil)
		if err != nil {
			return nil, err
		}
		for _, first := range firsts {
			order.First = max(order.First, first)
		}
	}
	body, err := Encode(order)
	if err != nil {
		return nil, err
	}
	hosts, err := ask[[]trace.Rank](ctx, client, job, CollectTopic, body)
	if err != nil {
		return nil, err
	}
	var ranks []trace.Rank
	for _, host := range hosts {
		ranks = append(ranks, host...)
	}
	last := int64(math.MaxInt64)
	if order.Steps > 0 && order.Steps < last-order.First {
		last = order.First + order.Steps - 1
	}
	return trace.Merge(ranks, order.First, last)
}

// Write stores a capture as a Chrome trace.
func Write(path string, capture *trace.Capture) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(capture.WriteChrome(file), file.Close())
}
