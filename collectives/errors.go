package collectives

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// ErrClosed is the error of a call on a closed communicator or segment.
var ErrClosed = errors.New("the communicator is closed")

// A Kind says why a communicator failed.
type Kind string

// The kinds of failure.
const (
	Mismatch Kind = "mismatch" // the ranks made different calls, or the rank made an invalid one
	Exited   Kind = "exited"   // the rank died, or closed its communicator, while it was needed
	Silent   Kind = "silent"   // the rank's process is stopped, or its host cannot be reached
	Timeout  Kind = "timeout"  // the rank did not join, or did not make its call, in time
	Aborted  Kind = "aborted"  // the rank, or if there is none a supervisor, called Abort
	Refused  Kind = "refused"  // the rank was not let in
)

// An Error is the first cause of a communicator's failure. A rank that only waited for another,
// or stopped because of it, is not blamed.
type Error struct {
	Kind     Kind
	Ranks    []int // the first 64 ranks at fault, numbered as in Config.Peers
	Reporter int   // the rank that noticed, or -1 for Segment.Abort
	Detail   string

	cause error
}

func (e *Error) Error() string { return e.Detail }

// Unwrap returns what was passed to Abort, in the process that called it.
func (e *Error) Unwrap() error { return e.cause }

const maxBlamed, maxDetail = 64, 2000

func newError(kind Kind, reporter int, ranks []int, format string, args ...any) *Error {
	detail := fmt.Sprintf(format, args...)
	if len(detail) > maxDetail {
		detail = strings.ToValidUTF8(detail[:maxDetail], "") + "..."
	}
	return &Error{Kind: kind, Ranks: ranks[:min(len(ranks), maxBlamed)], Reporter: reporter, Detail: detail}
}

func (e *Error) causedBy(cause error) *Error {
	e.cause = cause
	return e
}

// listRanks returns "rank 3" or "ranks 1, 2, 5".
func listRanks(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + strconv.Itoa(ranks[0])
	}
	var names []string
	for _, rank := range ranks[:min(len(ranks), maxBlamed)] {
		names = append(names, strconv.Itoa(rank))
	}
	list := "ranks " + strings.Join(names, ", ")
	if len(ranks) > maxBlamed {
		list += fmt.Sprintf(" and %d more", len(ranks)-maxBlamed)
	}
	return list
}
