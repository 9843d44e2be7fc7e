package server

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"io"
	"math"
	"sync"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/waypost/waypost/coordinator/internal/state"
	"github.com/waypost/waypost/coordinator/internal/statepb"
)

// fsm is the state machine as Raft drives it.
type fsm struct {
	topics topics
	halt   context.CancelCauseFunc

	mu      sync.RWMutex
	machine *state.Machine
	broken  error // an entry could not be read, so no later one may be applied
}

func (f *fsm) read(query func(*state.Machine)) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	query(f.machine)
}

func (f *fsm) Apply(entry *raft.Log) any { return f.ApplyBatch([]*raft.Log{entry})[0] }

func (f *fsm) ApplyBatch(entries []*raft.Log) []any {
	f.mu.Lock()
	defer f.mu.Unlock()
	results := make([]any, len(entries))
	for i, entry := range entries {
		if entry.Type != raft.LogCommand {
			continue
		}
		command := &statepb.Command{}
		err := proto.Unmarshal(entry.Data, command)
		if err = cmp.Or(err, state.CheckFormat(uint64(command.Format))); err != nil && f.broken == nil {
			f.broken = fmt.Errorf("entry %d of the Raft log: %w", entry.Index, err)
			f.halt(f.broken)
		}
		if f.broken != nil {
			results[i] = state.Result{Err: unavailable(f.broken)}
			continue
		}
		result := f.machine.Apply(command)
		for _, topic := range result.Changed {
			f.topics.wake(topic)
		}
		results[i] = result
	}
	return results
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return snapshot(f.machine.Freeze()), f.broken
}

func (f *fsm) Restore(source io.ReadCloser) error {
	data, err := io.ReadAll(source)
	if err != nil {
		return err
	}
	machine, err := state.Decode(data)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.machine = machine
	f.topics.wakeAll()
	return nil
}

type snapshot func() ([]byte, error)

func (encode snapshot) Persist(sink raft.SnapshotSink) error {
	data, err := encode()
	if err == nil {
		_, err = sink.Write(data) // Raft closes or cancels the sink
	}
	return err
}

func (snapshot) Release() {}

// leadership is a topic of the server's own.
var leadership = state.Topic{Job: math.MaxUint64}

// topics wakes the calls that wait for something. Topics share a fixed set of channels, so there is
// nothing to clean up, and a call is now and then woken for nothing.
type topics struct {
	mu    sync.Mutex
	slots [1024]chan struct{}
}

var topicSeed = maphash.MakeSeed()

func (t *topics) slot(topic state.Topic) *chan struct{} {
	return &t.slots[maphash.Comparable(topicSeed, topic)%uint64(len(t.slots))]
}

// wait returns a channel that the next wake closes. Call it before looking at the state.
func (t *topics) wait(topic state.Topic) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	slot := t.slot(topic)
	if *slot == nil {
		*slot = make(chan struct{})
	}
	return *slot
}

func (t *topics) wake(topic state.Topic) {
	t.mu.Lock()
	defer t.mu.Unlock()
	release(t.slot(topic))
}

func (t *topics) wakeAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range t.slots {
		release(&t.slots[i])
	}
}

func release(slot *chan struct{}) {
	if *slot != nil {
		close(*slot)
		*slot = nil
	}
}
