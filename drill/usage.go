package drill

import (
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/waypost/waypost/internal/history"
	"github.com/waypost/waypost/storage"
)

// minSamples is the least that a trend can be read from.
const minSamples = 24

// Usage is what a job's agent and workers hold, and the size of its output.
type Usage struct {
	AgentBytes  int64 `json:"agent_bytes"` // resident
	WorkerBytes int64 `json:"worker_bytes"`
	Descriptors int64 `json:"descriptors"`
	DiskBytes   int64 `json:"disk_bytes"`
	DiskFiles   int64 `json:"disk_files"`
}

// Trend holds the medians of the second and the last quarter of one agent's life in a soak.
// The first quarter is left to warming up.
type Trend struct {
	Early Usage `json:"early"`
	Late  Usage `json:"late"`
}

// gauges say how far each figure may rise and still count as flat: by a share, and an amount.
// A save in flight adds a checkpoint and some descriptors, and Go's collector lets a heap swing.
var gauges = []struct {
	name   string
	field  func(*Usage) *int64
	share  float64
	amount int64
}{
	{"the agent's memory", func(u *Usage) *int64 { return &u.AgentBytes }, 0.1, 4 << 20},
	{"the workers' memory", func(u *Usage) *int64 { return &u.WorkerBytes }, 0.1, 4 << 20},
	{"the number of descriptors", func(u *Usage) *int64 { return &u.Descriptors }, 0, 6},
	{"the output's size", func(u *Usage) *int64 { return &u.DiskBytes }, 0.5, 0},
	{"the output's number of files", func(u *Usage) *int64 { return &u.DiskFiles }, 0.5, 2},
}

// usage measures the job, whose workers are held.
func (t *trial) usage() (u Usage, err error) {
	for i, pid := range append([]int{t.job.PID()}, t.pids...) {
		var size, resident int64
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
		if err == nil {
			_, err = fmt.Sscan(string(text), &size, &resident)
		}
		descriptors, listErr := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		if err != nil || listErr != nil {
			return u, fmt.Errorf("measure the job, which takes Linux's /proc: %w", errors.Join(err, listErr))
		}
		if resident *= int64(os.Getpagesize()); i == 0 {
			u.AgentBytes = resident
		} else {
			u.WorkerBytes += resident
		}
		u.Descriptors += int64(len(descriptors))
	}
	err = withStore(t.ctx, t.out, func(store storage.Store) error {
		files, err := store.Walk(t.ctx, "")
		for _, file := range files {
			if path.Dir(file.Name) != history.Folder { // which gains a record with each step
				u.DiskBytes, u.DiskFiles = u.DiskBytes+file.Size, u.DiskFiles+1
			}
		}
		return err
	})
	return u, err
}

func (t *trial) checkFlat(samples []Usage) {
	trend, quarter := &Trend{}, len(samples)/4
	for _, gauge := range gauges {
		values := make([]int64, len(samples))
		for i := range samples {
			values[i] = *gauge.field(&samples[i])
		}
		early, late := median(values[quarter:2*quarter]), median(values[3*quarter:])
		*gauge.field(&trend.Early), *gauge.field(&trend.Late) = early, late
		if late > early+int64(gauge.share*float64(early))+gauge.amount {
			t.problem("%s grew from %d to %d over %d faults", gauge.name, early, late, 2*quarter)
		}
	}
	t.result.Usage = trend
}
