package state

import (
	"cmp"
	"strings"
	"time"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/statepb"
	"github.com/waypost/waypost/coordinator/internal/wire"
)

// Requests past these limits are refused.
const (
	maxRunningJobs   = 1024
	maxHosts         = 4096 // in a job
	maxName          = 255
	maxKey           = 1024
	maxText          = 4096
	maxSettings      = 64 << 10
	maxValue         = 256 << 10
	maxExchangeBytes = 64 << 20 // in a job
	minLease         = 2 * wire.Hold
)

// Past these limits the oldest entries are dropped. Changing any limit changes what a log replays
// to, and so needs a new Format.
const (
	maxEndedJobs = 256
	maxHistory   = 100
	maxReceipts  = 8192
	maxCatalog   = 100_000
	maxExchanges = 1024
)

// Validate refuses a command that is wrong whatever the state.
func Validate(command *statepb.Command) error {
	switch change := command.Change.(type) {
	case *statepb.Command_Join:
		return validateJoin(change.Join.Spec, change.Join.Host)
	case *statepb.Command_Report:
		return validateReport(change.Report)
	case *statepb.Command_Steer:
		action := change.Steer.Action
		return cmp.Or(
			name("request id", change.Steer.RequestId),
			require(action == pb.Action_ACTION_SAVE || action == pb.Action_ACTION_PREEMPT || action == pb.Action_ACTION_CANCEL,
				"a job can be asked to save, preempt or cancel, not %v", action))
	case *statepb.Command_Catalog:
		update := change.Catalog
		err := cmp.Or(name("request id", update.RequestId), name("job name", update.Job), size("output", len(update.Output), wire.MaxURL))
		for _, entry := range update.Committed {
			err = cmp.Or(err, require(entry.Url != "", "a checkpoint has no URL"), size("catalog entry", proto.Size(entry), wire.MaxURL+256))
		}
		return err
	}
	return nil
}

func validateJoin(spec *pb.Spec, host *pb.Host) error {
	if err := cmp.Or(name("job name", spec.GetName()), name("host name", host.GetName()), name("incarnation", host.GetIncarnation())); err != nil {
		return err
	}
	shortest := min(spec.StartTimeout.AsDuration(), spec.ReplaceTimeout.AsDuration(), spec.AnswerTimeout.AsDuration())
	return cmp.Or(
		require(1 <= spec.MinHosts && spec.MinHosts <= spec.MaxHosts && spec.MaxHosts <= maxHosts,
			"%d to %d hosts: want 1 <= min <= max <= %d", spec.MinHosts, spec.MaxHosts, maxHosts),
		require(0 <= host.GetNodeIndex() && host.GetNodeIndex() < spec.MaxHosts,
			"node index %d: a job of up to %d hosts has indexes 0 to %d", host.GetNodeIndex(), spec.MaxHosts, spec.MaxHosts-1),
		require(host.Ranks >= 0 && spec.MaxRestarts >= 0, "ranks and restarts cannot be negative"),
		require(minLease <= spec.Lease.AsDuration() && spec.Lease.AsDuration() <= 24*time.Hour,
			"lease %v: want %v to 24h", spec.Lease.AsDuration(), minLease),
		require(shortest > 0 && spec.Settle.AsDuration() >= 0, "timeouts must be positive"),
		size("output", len(spec.Output), wire.MaxURL),
		size("list of settings", proto.Size(&pb.Spec{Settings: spec.Settings}), maxSettings))
}

func validateReport(report *pb.ReportRequest) error {
	err := cmp.Or(
		require(report.Change != nil, "the report is empty"),
		size("reason", len(report.GetLeave())+len(report.GetNotice().GetSource())+len(report.GetFail().GetCause())+len(report.GetFinish().GetCause()), maxText))
	for _, key := range report.Release {
		err = cmp.Or(err, size("key", len(key), maxKey))
	}
	if put := report.GetPut(); put != nil {
		err = cmp.Or(err, size("key", len(put.Key), maxKey), size("value", len(put.Value), maxValue), validatePattern(put.Pattern))
	}
	if finish := report.GetFinish(); finish != nil {
		err = cmp.Or(err, require(pb.Outcome_OUTCOME_DONE <= finish.Outcome && finish.Outcome <= pb.Outcome_OUTCOME_FAILED, "unknown outcome %v", finish.Outcome))
	}
	return err
}

func validatePattern(pattern pb.Pattern) error {
	return require(pb.Pattern_PATTERN_GATHER <= pattern && pattern <= pb.Pattern_PATTERN_ALL, "unknown pattern %v", pattern)
}

func name(what, text string) error {
	return cmp.Or(
		require(text != "", "the %s is empty", what),
		size(what, len(text), maxName),
		require(!strings.ContainsFunc(text, unicode.IsControl), "the %s %q has a control character", what, text))
}

func size(what string, bytes, limit int) error {
	return require(bytes <= limit, "the %s has %d bytes, over the limit of %d", what, bytes, limit)
}

func require(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return status.Errorf(codes.InvalidArgument, format, args...)
}
