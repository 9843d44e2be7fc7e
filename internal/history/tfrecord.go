package history

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/bits"

	"google.golang.org/protobuf/encoding/protowire"
)

// The numbers of the fields of TensorBoard's messages.
const (
	eventTime, eventStep, eventVersion, eventSummary, eventLog, eventSession = 1, 2, 3, 5, 6, 7

	summaryValue, valueTag, valueNumber = 1, 1, 2
	logMessage                          = 2
	sessionStatus, sessionStart         = 1, 1
)

const format = 1

var (
	errDamaged = errors.New("damaged")
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// A note is what TensorBoard has no field for. It travels as JSON in a log message.
type note struct {
	Format int   `json:"waypost_history,omitempty"`
	Mark   *Mark `json:"mark,omitempty"`
}

func checksum(data []byte) uint32 {
	return bits.RotateLeft32(crc32.Checksum(data, castagnoli), -15) + 0xa282ead8
}

func appendField(b []byte, number protowire.Number, data []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), data)
}

func appendEvent(file []byte, time float64, step int64, field protowire.Number, data []byte) []byte {
	start := len(file)
	file = append(file, make([]byte, 12)...)
	file = protowire.AppendFixed64(protowire.AppendTag(file, eventTime, protowire.Fixed64Type), math.Float64bits(time))
	file = protowire.AppendVarint(protowire.AppendTag(file, eventStep, protowire.VarintType), uint64(step))
	file = appendField(file, field, data)
	head, event := file[start:start+12], file[start+12:]
	binary.LittleEndian.PutUint64(head, uint64(len(event)))
	binary.LittleEndian.PutUint32(head[8:], checksum(head[:8]))
	return binary.LittleEndian.AppendUint32(file, checksum(event))
}

// encode returns a TensorBoard event file. Its START makes a TensorBoard that is already running
// drop what it has from that step on.
func (s *segment) encode(now float64) []byte {
	file := appendEvent(nil, now, 0, eventVersion, []byte("brain.Event:2"))
	file = appendEvent(file, now, s.from, eventSession, protowire.AppendVarint(protowire.AppendTag(nil, sessionStatus, protowire.VarintType), sessionStart))
	addNote := func(n note) {
		text, _ := json.Marshal(n) // its numbers are finite
		file = appendEvent(file, now, s.from, eventLog, appendField(nil, logMessage, text))
	}
	addNote(note{Format: format})
	for _, mark := range s.marks {
		addNote(note{Mark: &mark})
	}
	var summary, value []byte
	for _, p := range s.points {
		summary = summary[:0]
		for scalar, number := range p.Values {
			if !math.IsNaN(float64(number)) {
				value = protowire.AppendString(protowire.AppendTag(value[:0], valueTag, protowire.BytesType), tags[scalar])
				value = protowire.AppendFixed32(protowire.AppendTag(value, valueNumber, protowire.Fixed32Type), math.Float32bits(number))
				summary = appendField(summary, summaryValue, value)
			}
		}
		file = appendEvent(file, p.Time, p.Step, eventSummary, summary)
	}
	return file
}

// fields calls visit with each field of a message: its bytes, or else its number.
func fields(message []byte, visit func(field protowire.Number, data []byte, number uint64)) {
	for len(message) > 0 {
		field, kind, n := protowire.ConsumeField(message)
		if n < 0 {
			return
		}
		value := message[protowire.SizeTag(field):n]
		var data []byte
		var number uint64
		switch kind {
		case protowire.BytesType:
			data, _ = protowire.ConsumeBytes(value)
		case protowire.VarintType:
			number, _ = protowire.ConsumeVarint(value)
		case protowire.Fixed64Type:
			number, _ = protowire.ConsumeFixed64(value)
		case protowire.Fixed32Type:
			short, _ := protowire.ConsumeFixed32(value)
			number = uint64(short)
		}
		visit(field, data, number)
		message = message[n:]
	}
}

// decode reads what encode wrote. With errDamaged, it returns the part before the damage.
func decode(file []byte) (*segment, error) {
	s := &segment{from: math.MaxInt64}
	for len(file) > 0 {
		if len(file) < 16 || binary.LittleEndian.Uint64(file) > uint64(len(file)-16) {
			return s, errDamaged
		}
		event := file[12:][:binary.LittleEndian.Uint64(file)]
		if binary.LittleEndian.Uint32(file[12+len(event):]) != checksum(event) {
			return s, errDamaged
		}
		file = file[16+len(event):]
		p, n := NewPoint(0, 0), note{}
		fields(event, func(field protowire.Number, data []byte, number uint64) {
			switch field {
			case eventTime:
				p.Time = math.Float64frombits(number)
			case eventStep:
				p.Step = int64(number)
			case eventSession:
				s.from = p.Step
			case eventSummary:
				fields(data, func(_ protowire.Number, value []byte, _ uint64) { p.read(value) })
				s.add(p)
			case eventLog:
				fields(data, func(_ protowire.Number, text []byte, _ uint64) { _ = json.Unmarshal(text, &n) })
			}
		})
		if n.Format > format {
			return nil, fmt.Errorf("it is in format %d, and this waypost reads up to %d: upgrade it", n.Format, format)
		} else if n.Mark != nil {
			s.marks = append(s.marks, *n.Mark)
		}
	}
	return s, nil
}

func (p *Point) read(value []byte) {
	var tag []byte
	fields(value, func(field protowire.Number, data []byte, number uint64) {
		if field == valueTag {
			tag = data
			return
		}
		for scalar := range tags {
			if field == valueNumber && tags[scalar] == string(tag) {
				p.Values[scalar] = math.Float32frombits(uint32(number))
			}
		}
	})
}
