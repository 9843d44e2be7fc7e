package coordinator_test

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/waypost/waypost/coordinator"
)

func TestAsk(t *testing.T) {
	_, newClient := embed(t)
	var calls atomic.Int64
	holding := make(chan struct{}, 1)
	hosts := startJob(t, newClient, 2, coordinator.JoinOptions{Responder: func(ctx context.Context, topic string, body []byte) ([]byte, error) {
		switch calls.Add(1); topic {
		case "refuse":
			return nil, errors.New("not today")
		case "hold":
			holding <- struct{}{}
			<-ctx.Done()
		}
		return bytes.Repeat(body, 1<<20), nil
	}})
	client, ctx := newClient(), t.Context()

	replies := must(client.Ask(ctx, "job", coordinator.Question{Topic: "echo", Body: []byte("abc"), All: true}))
	if want := bytes.Repeat([]byte("abc"), 1<<20); len(replies) != 2 || !bytes.Equal(replies[0], want) || !bytes.Equal(replies[1], want) {
		t.Errorf("got %d replies, or not the 3 MiB sent", len(replies))
	}
	if replies = must(client.Ask(ctx, "job", coordinator.Question{Topic: "echo"})); len(replies) != 1 || calls.Load() != 3 {
		t.Errorf("got %d replies after %d calls, want 1 after 3", len(replies), calls.Load())
	}
	_, err := client.Ask(ctx, "job", coordinator.Question{Topic: "refuse"})
	wantError(t, err, "not today")
	if _, err = client.Ask(ctx, "other", coordinator.Question{}); !errors.Is(err, coordinator.ErrNotFound) {
		t.Errorf("asking an unknown job: %v", err)
	}
	go func() {
		<-holding
		hosts[0].Close()
	}()
	_, err = client.Ask(ctx, "job", coordinator.Question{Topic: "hold"})
	wantError(t, err, "h0 left the job before it replied")
}

func TestAReaderAsksOnlyToBeShown(t *testing.T) {
	c := newCluster(t, 1)
	startJob(t, c.client, 1, coordinator.JoinOptions{Responder: func(context.Context, string, []byte) ([]byte, error) { return nil, nil }})
	options := c.clientOptions("reader")
	options.Secret = options.Secret.ReadOnly()
	reader := connect(t, options)
	must(reader.Ask(t.Context(), "job", coordinator.Question{Topic: "show/history"}))
	_, err := reader.Ask(t.Context(), "job", coordinator.Question{Topic: "pin"})
	wantError(t, err, "read-only credential")
}
