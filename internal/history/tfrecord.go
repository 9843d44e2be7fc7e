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
	var summary []byte
	for _, p := range s.points {
		summary = summary[:0]
		for scalar, number := range p.Values {
			if !math.IsNaN(float64(number)) {
				summary = protowire.AppendFixed32(append(summary, valuePrefixes[scalar]...), math.Float32bits(number))
			}
		}
		file = appendEvent(file, p.Time, p.Step, eventSummary, summary)
	}
	return file
}

// nextField cuts a field off a message, and returns its bytes or else its number. After the last
// sound field, it returns field 0.
func nextField(message *[]byte) (field protowire.Number, data []byte, number uint64) {
	field, kind, n := protowire.ConsumeTag(*message)
	if n < 0 {
		return 0, nil, 0
	}
	value := (*message)[n:]
	switch kind {
	case protowire.BytesType:
		data, n = protowire.ConsumeBytes(value)
	case protowire.VarintType:
		number, n = protowire.ConsumeVarint(value)
	case protowire.Fixed64Type:
		number, n = protowire.ConsumeFixed64(value)
	case protowire.Fixed32Type:
		var short uint32
		short, n = protowire.ConsumeFixed32(value)
		number = uint64(short)
	default:
		n = -1
	}
	if n < 0 {
		return 0, nil, 0
	}
	*message = value[n:]
	return field, data, number
}

// decode reads what encode wrote. With errDamaged, it returns the part before the damage.
func decode(file []byte) (*segment, error) {
	const usualEvent = 128 // bytes
	s := &segment{from: math.MaxInt64, points: make([]Point, 0, len(file)/usualEvent)}
	for len(file) > 0 {
		if len(file) < 16 || binary.LittleEndian.Uint64(file) > uint64(len(file)-16) {
			return s, errDamaged
		}
		event := file[12:][:binary.LittleEndian.Uint64(file)]
		if binary.LittleEndian.Uint32(file[12+len(event):]) != checksum(event) {
			return s, errDamaged
		}
		file = file[16+len(event):]
		p := NewPoint(0, 0)
		for field, data, number := nextField(&event); field != 0; field, data, number = nextField(&event) {
			switch field {
			case eventTime:
				p.Time = math.Float64frombits(number)
			case eventStep:
				p.Step = int64(number)
			case eventSession:
				s.from = p.Step
			case eventSummary:
				p.read(data)
				s.add(p)
			case eventLog:
				if err := s.readNote(data); err != nil {
					return nil, err
				}
			}
		}
	}
	return s, nil
}

func (s *segment) readNote(log []byte) error {
	var n note
	_, text, _ := nextField(&log)
	if _ = json.Unmarshal(text, &n); n.Format > format {
		return fmt.Errorf("it is in format %d, and this waypost reads up to %d: upgrade it", n.Format, format)
	} else if n.Mark != nil {
		s.marks = append(s.marks, *n.Mark)
	}
	return nil
}

// valuePrefixes are what encode writes of each scalar before its four bytes.
var valuePrefixes = func() (prefixes [scalars]string) {
	for scalar, tag := range tags {
		value := protowire.AppendTag(appendField(nil, valueTag, []byte(tag)), valueNumber, protowire.Fixed32Type)
		field := appendField(nil, summaryValue, protowire.AppendFixed32(value, 0))
		prefixes[scalar] = string(field[:len(field)-4])
	}
	return prefixes
}()

// read takes the values of a summary, which are in the order of the scalars.
func (p *Point) read(summary []byte) {
	for scalar, prefix := range &valuePrefixes {
		if n := len(prefix); len(summary) >= n+4 && string(summary[:n]) == prefix {
			p.Values[scalar], summary = math.Float32frombits(binary.LittleEndian.Uint32(summary[n:])), summary[n+4:]
		}
	}
}
