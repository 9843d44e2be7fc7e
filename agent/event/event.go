// Package event defines what a running job reports, as lines of text and as JSON.
package event

import (
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"
)

// An Event is something that happened to a job. String gives its line of text.
type Event interface {
	fmt.Stringer
	// Kind is the value of "event" in its JSON.
	Kind() string
}

// JSON encodes e as one object.
func JSON(e Event) ([]byte, error) {
	fields, err := json.Marshal(e)
	if err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, `{"event":%q,%s`, e.Kind(), fields[1:]), nil
}

// A Number is a float64 that is null in JSON where it is not finite.
type Number float64

// Unknown is the Number that a program has not reported.
var Unknown = Number(math.NaN())

// MarshalJSON implements [json.Marshaler].
func (n Number) MarshalJSON() ([]byte, error) {
	if math.IsNaN(float64(n)) || math.IsInf(float64(n), 0) {
		return []byte("null"), nil
	}
	return json.Marshal(float64(n))
}

// Start says that the workers are up: at launch, and again after each recovery or change of hosts.
type Start struct {
	Step    int64    `json:"step"`
	Workers []Worker `json:"workers"` // on this host
	Steps   int64    `json:"steps,omitempty"`
	Job     string   `json:"job"`
	Hosts   int      `json:"hosts"`
	Mesh    string   `json:"mesh,omitempty"`
	// From is where the state came from: "seed", "memory", "replica", or a URL.
	From string `json:"from,omitempty"`
	// Dashboard is the link to this host's page. It holds a token, so String leaves it out.
	Dashboard string `json:"dashboard,omitempty"`
}

// A Worker is a process.
type Worker struct {
	Rank    int   `json:"rank"` // among the workers of all hosts
	PID     int   `json:"pid"`
	Devices []int `json:"devices,omitempty"` // the ranks in the mesh that it hosts
}

// Step reports a completed step.
type Step struct {
	Step     int64   `json:"step"`
	Loss     Number  `json:"loss"`
	GradNorm Number  `json:"grad_norm"`
	Seconds  float64 `json:"seconds"`
	Tokens   int64   `json:"tokens,omitempty"`
	// DataSeconds is the part of Seconds that the devices, on average, waited for samples.
	DataSeconds float64 `json:"data_seconds,omitempty"`
	// Skipped says that the loss or gradient was not finite, and the state is unchanged.
	Skipped bool `json:"skipped,omitempty"`
}

// Validation reports the mean loss on the validation data after a step.
type Validation struct {
	Step    int64   `json:"step"`
	Loss    Number  `json:"loss"`
	Seconds float64 `json:"seconds"`
}

// Checkpoint reports a commit.
type Checkpoint struct {
	Step int64  `json:"step"`
	URL  string `json:"url"`
	// StallSeconds is how long the save held up training, and Seconds how long it took to commit.
	StallSeconds float64 `json:"stall_seconds"`
	Seconds      float64 `json:"seconds"`
	Bytes        int64   `json:"bytes"`
	Reason       string  `json:"reason"`
}

// Restored reports that a program has read its state from a checkpoint.
type Restored struct {
	Step int64  `json:"step"`
	URL  string `json:"url"`
}

// Changed reports a setting that differs from the checkpoint that the job resumes from.
type Changed struct {
	Key string `json:"key"`
	Old string `json:"old"`
	New string `json:"new"`
}

// Notice says that a host of the job is about to be taken away.
type Notice struct {
	Source   string    `json:"source"`
	Deadline time.Time `json:"deadline,omitzero"`
}

// Sync names the step at which all ranks have agreed to save and stop.
type Sync struct {
	Step int64 `json:"step"`
}

// Recovering reports the first cause of a failure that the job carries on from.
type Recovering struct {
	Cause string `json:"cause"`
}

// Warning reports trouble that does not stop the job.
type Warning struct {
	Message string `json:"message"`
}

// Output is a line that a worker printed.
type Output struct {
	Rank int    `json:"rank"`
	Text string `json:"text"`
}

// Profile reports a trace that has been written, and what it shows.
type Profile struct {
	Path   string       `json:"path"`
	Report fmt.Stringer `json:"report"`
}

// End is a job's last event on this host.
type End struct {
	Outcome string `json:"-"` // done, preempted, cancelled or failed
	Step    int64  `json:"step"`
	Cause   string `json:"cause,omitempty"` // of a preemption or a cancellation
	Error   string `json:"error,omitempty"`
}

func (Start) Kind() string      { return "start" }
func (Step) Kind() string       { return "step" }
func (Validation) Kind() string { return "validation" }
func (Checkpoint) Kind() string { return "checkpoint" }
func (Restored) Kind() string   { return "restored" }
func (Changed) Kind() string    { return "changed" }
func (Notice) Kind() string     { return "notice" }
func (Sync) Kind() string       { return "sync" }
func (Recovering) Kind() string { return "recovering" }
func (Warning) Kind() string    { return "warning" }
func (Output) Kind() string     { return "output" }
func (Profile) Kind() string    { return "profile" }
func (e End) Kind() string      { return e.Outcome }

func (e Start) String() string {
	pids := make([]int, len(e.Workers))
	for i, w := range e.Workers {
		pids[i] = w.PID
	}
	line := fmt.Sprintf("job %s starts at step %d from %s: mesh %s, workers %v", e.Job, e.Step, e.From, e.Mesh, pids)
	if e.Mesh == "" {
		line = fmt.Sprintf("job %s starts: workers %v", e.Job, pids)
	}
	if e.Hosts > 1 {
		line += fmt.Sprintf(" on this host of %d", e.Hosts)
	}
	return line
}

func (e Step) String() string {
	if e.Skipped {
		return fmt.Sprintf("step %d skipped: the loss or gradient is not finite", e.Step)
	}
	if e.Tokens == 0 {
		return fmt.Sprintf("step %d  %.3f s", e.Step, e.Seconds)
	}
	return fmt.Sprintf("step %d  loss %.4f  grad norm %.3f  %s tokens/s",
		e.Step, e.Loss, e.GradNorm, humanize.Comma(int64(float64(e.Tokens)/e.Seconds)))
}

func (e Validation) String() string {
	return fmt.Sprintf("step %d  validation loss %.4f (%.2f s)", e.Step, e.Loss, e.Seconds)
}

func (e Checkpoint) String() string {
	return fmt.Sprintf("saved step %d to %s (%s in %.2f s)", e.Step, e.URL, humanize.Bytes(uint64(e.Bytes)), e.Seconds)
}

func (e Restored) String() string { return fmt.Sprintf("restored step %d from %s", e.Step, e.URL) }

func (e Changed) String() string {
	return fmt.Sprintf("%s changed from %s to %s", e.Key, e.Old, e.New)
}

func (e Notice) String() string {
	return fmt.Sprintf("notice (%s): stopping at the next sync point", e.Source)
}

func (e Sync) String() string       { return fmt.Sprintf("all ranks stop after step %d", e.Step) }
func (e Recovering) String() string { return "recovering: " + e.Cause }
func (e Warning) String() string    { return "warning: " + e.Message }
func (e Output) String() string     { return fmt.Sprintf("[%d] %s", e.Rank, e.Text) }

func (e Profile) String() string {
	return fmt.Sprintf("%s\n\nWrote %s, which https://ui.perfetto.dev opens.", e.Report, e.Path)
}

func (e End) String() string {
	line := e.Outcome
	if e.Step > 0 { // a script without the client has no steps
		line += fmt.Sprint(" at step ", e.Step)
	}
	if e.Cause != "" {
		line += " (" + e.Cause + ")"
	}
	switch e.Outcome {
	case "failed":
		return "failed: " + e.Error
	case "preempted":
		return line + "; run the same command again to resume"
	}
	return line
}
