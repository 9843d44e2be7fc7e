package state

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/waypost/waypost/coordinator/coordinatorpb"
	"github.com/waypost/waypost/coordinator/internal/statepb"
)

// Format is the version of log entries, snapshots and backups.
const Format = 1

const magic = "waypost coordinator state "

// Encode returns a snapshot: a line of magic and Format, the State message, and the CRC-32 of both.
func (m *Machine) Encode() ([]byte, error) { return m.Freeze()() }

// Freeze returns a function that gives what Encode would now, and may run while commands are applied.
// It is left with most of the work: the catalog's entries and the receipts, which never change.
func (m *Machine) Freeze() (encode func() ([]byte, error)) {
	options, s := proto.MarshalOptions{Deterministic: true}, m.state
	head, headErr := options.MarshalAppend(fmt.Appendf(nil, "%s%d\n", magic, Format), &statepb.State{Jobs: s.Jobs, LastJobId: s.LastJobId})
	rest := &statepb.State{Catalog: slices.Clone(s.Catalog), LastSequence: s.LastSequence, Receipts: slices.Clone(s.Receipts)}
	return func() ([]byte, error) {
		data, err := options.MarshalAppend(slices.Grow(head, options.Size(rest)+crc32.Size), rest) // two messages in a row read as one
		return binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data)), cmp.Or(headErr, err)
	}
}

// Decode reads what Encode wrote.
func Decode(data []byte) (*Machine, error) {
	line, body, _ := bytes.Cut(data, []byte("\n"))
	version, ok := bytes.CutPrefix(line, []byte(magic))
	format, err := strconv.ParseUint(string(version), 10, 32)
	if !ok || err != nil {
		return nil, errors.New("this is not a coordinator's backup or snapshot")
	}
	if err := CheckFormat(format); err != nil {
		return nil, err
	}
	end := len(data) - crc32.Size
	if len(body) < crc32.Size || crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]) {
		return nil, errors.New("the coordinator's state is damaged or cut short: its checksum is wrong")
	}
	state := &statepb.State{}
	if err := proto.Unmarshal(body[:len(body)-crc32.Size], state); err != nil {
		return nil, fmt.Errorf("read the coordinator's state: %w", err)
	}
	return index(state), nil
}

// CheckFormat refuses data that a later waypost wrote.
func CheckFormat(format uint64) error {
	if format > Format {
		return fmt.Errorf("the coordinator's data has format %d, and this waypost reads up to %d: upgrade it", format, Format)
	}
	return nil
}

// Succeed readies a machine decoded from a backup to take the place of old. Its jobs end, as their
// hosts have moved on, and no job id or sequence that old has given out is given again.
func (m *Machine) Succeed(old *Machine, now *timestamppb.Timestamp) {
	m.now = now
	for _, stored := range m.state.Jobs {
		if j := (job{stored, m}); j.End == nil {
			j.end(pb.Outcome_OUTCOME_FAILED, j.SavedStep, "the coordinator was restored from a backup")
		}
		stored.Hosts = nil
	}
	m.state.LastJobId = max(m.state.LastJobId, old.state.LastJobId)
	m.state.LastSequence = max(m.state.LastSequence, old.state.LastSequence)
}
