package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"

	"github.com/waypost/waypost/agent/event"
	"github.com/waypost/waypost/agent/internal/monitor"
	"github.com/waypost/waypost/checkpoint"
	"github.com/waypost/waypost/coordinator"
)

// A Host is a Program's way to the agent.
type Host struct {
	Config
	Session *coordinator.Session
	Monitor *monitor.Monitor

	run    string // names this run of the job, alike on all hosts
	ctx    context.Context
	events sync.Mutex
	calls  sync.WaitGroup
}

// Emit reports an event to the user and to the job's log.
func (h *Host) Emit(e event.Event) {
	h.events.Lock()
	defer h.events.Unlock()
	if h.Session != nil {
		h.Session.Log(e.String())
	}
	h.Monitor.Observe(e)
	if start, ok := e.(event.Start); ok {
		start.Dashboard = h.Monitor.Link()
		e = start
	}
	h.Events(e)
}

func (h *Host) startMonitor(client *coordinator.Client) {
	h.events.Lock()
	defer h.events.Unlock()
	h.Monitor = monitor.New(monitor.Options{
		Job: h.Job, Out: h.Out, Host: hostname(), Client: client, Secret: h.Secret, Emit: h.Emit,
		Address: h.Dashboard, NoHistory: h.NoHistory, Steering: h.Steering, Profile: h.Profile, ProfileSteps: h.ProfileSteps,
	})
}

// Warnf emits a warning.
func (h *Host) Warnf(format string, args ...any) {
	h.Emit(event.Warning{Message: fmt.Sprintf(format, args...)})
}

// warnings turns log records into events.
type warnings struct {
	slog.Handler
	host *Host
}

func (w warnings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (w warnings) Handle(_ context.Context, record slog.Record) error {
	var details []string
	for attr := range record.Attrs {
		details = append(details, fmt.Sprint(attr.Key, " ", attr.Value))
	}
	w.host.Warnf("%s (%s)", record.Message, strings.Join(details, ", "))
	return nil
}

// CheckpointOptions returns the options with which this host writes to the job's output in a generation.
func (h *Host) CheckpointOptions(generation *coordinator.Generation) checkpoint.Options {
	return checkpoint.Options{
		Group: generation, Logger: slog.New(warnings{slog.DiscardHandler, h}),
		Run: h.run, Holder: fmt.Sprintf("%s (pid %d on %s)", h.run, os.Getpid(), hostname()),
	}
}

func hostname() string {
	name, _ := os.Hostname() // only for messages
	return name
}

// Record tells the catalog of a commit.
func (h *Host) Record(ctx context.Context, saved checkpoint.Saved) error {
	var deleted []string
	for _, info := range saved.Deleted {
		deleted = append(deleted, info.URL)
	}
	return h.Session.Record(ctx, catalogEntry(saved.Info), deleted...)
}

// RecordScan rebuilds the catalog's entries for the job's output from storage. If listing ends
// before they have been read, it leaves the catalog as it is.
func (h *Host) RecordScan(ctx, listing context.Context, manager *checkpoint.Manager) error {
	infos, err := manager.List(listing)
	if err != nil {
		if listing.Err() == nil {
			h.Warnf("the catalog may be out of date: %v", err)
		}
		return nil
	}
	entries := make([]coordinator.Checkpoint, len(infos))
	for i, info := range infos {
		entries[i] = catalogEntry(info)
	}
	return h.Session.RecordScan(ctx, entries)
}

func catalogEntry(info checkpoint.Info) coordinator.Checkpoint {
	return coordinator.Checkpoint{Step: info.Step, URL: info.URL, Bytes: info.Bytes, Reason: info.Reason, Time: info.Time}
}

// Exchange gives every host of a generation every host's value. Each key may be used once.
func Exchange[T any](ctx context.Context, generation *coordinator.Generation, key string, mine T) ([]T, error) {
	encoded, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	all, err := generation.Exchange(ctx, key, encoded)
	if err != nil {
		return nil, err
	}
	values := make([]T, len(all))
	for i, encoded := range all {
		if err := json.Unmarshal(encoded, &values[i]); err != nil {
			return nil, fmt.Errorf("%s sent a %s that cannot be read; run one version of waypost on all hosts: %w", generation.Members[i].Host, key, err)
		}
	}
	return values, nil
}
