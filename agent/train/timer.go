package train

import "time"

// The pause before a failed save is tried again doubles between these.
const (
	minRetry = 5 * time.Second
	maxRetry = 5 * time.Minute
)

// A saveTimer asks the coordinator for timed saves and for retries. Only host 0 runs one.
type saveTimer struct {
	timer *time.Timer
	fired bool
	retry time.Duration
}

func (t *saveTimer) stop() {
	if t.timer != nil {
		t.timer.Stop()
	}
	t.fired = false
}

// scheduleSave replaces the timer with one that asks for a save after a pause, or with none for zero.
func (r *run) scheduleSave(pause time.Duration) {
	r.timer.stop()
	if pause == 0 || r.generation.Index != 0 {
		return
	}
	r.timer.timer = time.AfterFunc(pause, func() {
		r.post(func() error {
			if !r.finished {
				r.timer.fired = true
				r.call(r.host.Session.RequestSave)
			}
			return nil
		})
	})
}

// retrySave schedules another try after a failed save, and returns the pause.
func (r *run) retrySave() time.Duration {
	r.timer.retry = min(max(2*r.timer.retry, minRetry), maxRetry)
	pause := r.timer.retry
	if interval := r.job.Checkpoint.Interval; interval > 0 {
		pause = min(pause, interval)
	}
	r.scheduleSave(pause)
	return pause
}
