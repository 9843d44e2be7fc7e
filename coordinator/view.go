package coordinator

import (
	"fmt"
	"strings"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/preemption"
)

// View is what a host knows of its job. It holds levels, not events: act on the latest.
type View struct {
	Generation *Generation // the running one, if this host is in it
	Round      *Round      // the open round of that generation
	// Notice is the most urgent notice to any host that is not yet served. It shows even while
	// a Save round is open, so that a slow save can be given up.
	Notice *preemption.Notice
	End    *End
}

// Action is what follows the save at a sync point.
type Action int

// The actions.
const (
	Save    = Action(pb.Action_ACTION_SAVE)    // carry on
	Regroup = Action(pb.Action_ACTION_REGROUP) // the generation ends, and hosts leave or join
	Preempt = Action(pb.Action_ACTION_PREEMPT) // the job ends as Preempted
	Cancel  = Action(pb.Action_ACTION_CANCEL)  // the job ends as Cancelled
)

func (a Action) String() string {
	return strings.ToLower(strings.TrimPrefix(pb.Action(a).String(), "ACTION_"))
}

// Round is the agreement on one sync point.
type Round struct {
	ID uint64 // counts from 1, across generations
	// Action may rise, but once Decided a Save stays a Save. After any other action the ranks
	// stay at Step, and the generation ends when all hosts have called Complete.
	Action  Action
	Decided bool
	Step    int64 // the boundary to run to, once Decided
}

// Outcome is how a job ended.
type Outcome int

// The outcomes.
const (
	Done      = Outcome(pb.Outcome_OUTCOME_DONE)
	Preempted = Outcome(pb.Outcome_OUTCOME_PREEMPTED)
	Cancelled = Outcome(pb.Outcome_OUTCOME_CANCELLED)
	Failed    = Outcome(pb.Outcome_OUTCOME_FAILED)
)

func (o Outcome) String() string {
	return strings.ToLower(strings.TrimPrefix(pb.Outcome(o).String(), "OUTCOME_"))
}

// End is the last word on a job, or on this host's part in it.
type End struct {
	Outcome Outcome
	// Step is where the hosts stopped together or, if they did not, the job's highest step in the catalog.
	Step  int64
	Cause string
	// Dismissed means that only this host is out: it was preempted or replaced, or has lost the coordinator.
	Dismissed bool
}

func (e *End) Error() string {
	if e.Cause != "" {
		return e.Cause
	}
	return fmt.Sprintf("the job is over (%v at step %d)", e.Outcome, e.Step)
}

// Member is a host in a generation.
type Member struct {
	Host        string
	Incarnation string // tells one run of a host's agent from another
	Ranks       int
}

// Progress is what `waypost job status` shows of a host.
type Progress struct {
	Step, Steps int64
	Loss        *float64 // nil if there is none
	Workers     []Worker
}

// Worker is a rank and the process that hosts it.
type Worker struct{ Rank, PID int }

func (p Progress) message() *pb.Progress {
	message := &pb.Progress{Step: p.Step, Steps: p.Steps, Loss: p.Loss}
	for _, w := range p.Workers {
		message.Workers = append(message.Workers, &pb.Worker{Rank: clamp(w.Rank), Pid: clamp(w.PID)})
	}
	return message
}
