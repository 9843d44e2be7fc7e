package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// Group connects the hosts of one generation of a job. The coordinator's generation implements it.
// A Group serves one Manager, which uses each key once, may use several at a time, and sends no
// per-tensor data.
type Group interface {
	// Host returns this host's index and the number of hosts.
	Host() (index, count int)
	// Gather gives host 0 every host's value, in order. The others get nil without waiting.
	Gather(ctx context.Context, key string, value []byte) ([][]byte, error)
	// Broadcast gives every host the value of host 0.
	Broadcast(ctx context.Context, key string, value []byte) ([]byte, error)
}

// alone is the Group of a lone process.
type alone struct{}

func (alone) Host() (index, count int) { return 0, 1 }

func (alone) Gather(_ context.Context, _ string, value []byte) ([][]byte, error) {
	return [][]byte{value}, nil
}

func (alone) Broadcast(_ context.Context, _ string, value []byte) ([]byte, error) { return value, nil }

// exchange is the rounds of one collective operation.
type exchange struct {
	group   Group
	timeout time.Duration
	name    string
	rounds  int
}

// message is a value, or why there is none.
type message[T any] struct {
	Value   T
	Failure *failure `json:",omitempty"`
}

// agree is one round: host 0 decides from every host's value, and all get its answer. If a host
// brings an error, or decide returns one, all fail with it.
func agree[In, Out any](ctx context.Context, x *exchange, mine In, problem error, decide func([]In) (Out, error)) (Out, error) {
	var answer message[Out]
	x.rounds++
	key := fmt.Sprintf("checkpoint/%s/%d", x.name, x.rounds)
	host, _ := x.group.Host()
	gathered, err := send(ctx, x, x.group.Gather, key+"/in", message[In]{mine, newFailure(host, problem)})
	if host != 0 && err != nil {
		return answer.Value, errors.Join(problem, err)
	}
	if host == 0 {
		var values []In
		if err == nil {
			values, answer.Failure, err = collect[In](gathered)
		}
		if err == nil && answer.Failure == nil {
			answer.Value, err = decide(values)
		}
		if err != nil {
			problem = errors.Join(problem, err)
			answer.Failure = newFailure(host, problem)
		}
	}
	// Host 0's decision stands whether or not the others hear of it, so it goes out even if ctx has ended.
	if host == 0 {
		ctx = context.WithoutCancel(ctx)
	}
	data, err := send(ctx, x, x.group.Broadcast, key+"/out", answer)
	if err == nil && host != 0 {
		err = json.Unmarshal(data, &answer)
	}
	switch {
	case err != nil:
		return answer.Value, errors.Join(problem, err)
	case answer.Failure == nil:
		return answer.Value, nil
	case answer.Failure.Host == host:
		return answer.Value, problem
	}
	return answer.Value, answer.Failure
}

// vote is a round that only spreads errors.
func vote(ctx context.Context, x *exchange, problem error) error {
	_, err := agree(ctx, x, false, problem, func([]bool) (bool, error) { return true, nil })
	return err
}

func send[T any](ctx context.Context, x *exchange, call func(context.Context, string, []byte) (T, error), key string, value any) (reply T, err error) {
	data, err := json.Marshal(value)
	if err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(ctx, x.timeout)
	defer cancel()
	if reply, err = call(ctx, key, data); err != nil {
		err = fmt.Errorf("exchange with the other hosts: %w", err)
	}
	return reply, err
}

// collect returns the hosts' values and the failure that says most: damage lets a restore go on
// and a cancellation explains nothing, so any other comes first.
func collect[T any](gathered [][]byte) (values []T, worst *failure, err error) {
	mild := func(f *failure) bool { return errors.Is(f, ErrDamaged) || errors.Is(f, context.Canceled) }
	for host, data := range gathered {
		var m message[T]
		if err := json.Unmarshal(data, &m); err != nil {
			return nil, nil, fmt.Errorf("host %d is not making the same call: %w", host, err)
		}
		if m.Failure != nil && (worst == nil || mild(worst) && !mild(m.Failure)) {
			worst = m.Failure
		}
		values = append(values, m.Value)
	}
	return values, worst, nil
}
