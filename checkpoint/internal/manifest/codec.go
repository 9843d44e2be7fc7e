package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/waypost/waypost/checkpoint/internal/jsonscan"
	"github.com/waypost/waypost/sharding"
)

// A manifest of any version starts with these two fields. The first checksum covers all that
// follows its field, and the second the rest of the first line.
const (
	wholeField   = `{"checksum":"%s",`
	summaryField = `"summary_checksum":"%s",`
	wholeEnd     = len(wholeField) - len("%s") + 16
	summaryEnd   = wholeEnd + len(summaryField) - len("%s") + 16
)

// Checksum returns the XXH3-64 of data in hexadecimal.
func Checksum(data []byte) string { return fmt.Sprintf("%016x", xxh3.Hash(data)) }

// Encode returns the file's contents.
func (m *Manifest) Encode() ([]byte, error) {
	summary, err := json.Marshal(m.Summary)
	if err != nil {
		return nil, err
	}
	b := make([]byte, summaryEnd, 1024+len(m.Tree)+150*(len(m.Tensors)+len(m.Files)))
	b = fmt.Appendf(b, `"format":"waypost","version":%d,"summary":%s,`, Version, summary)
	if len(b) >= MaxSummary {
		return nil, fmt.Errorf("the reason and the metrics take %d bytes; the limit is %d", len(b), MaxSummary)
	}
	b = append(append(b, "\n\"metadata\":"...), marshal(m.Metadata)...)
	b = append(b, ",\n\"files\":["...)
	for i, file := range m.Files {
		b = append(append(jsonscan.Comma(b, i), '\n'), marshal(file)...)
	}
	b = append(m.appendTensors(append(b, "],\n\"tensors\":["...)), "],\n\"tree\":"...)
	b = append(append(b, m.Tree...), "}\n"...)
	if len(b) > MaxSize {
		return nil, fmt.Errorf("the manifest takes %d bytes and the limit is %d; store large values as tensors", len(b), MaxSize)
	}
	Seal(b)
	return b, nil
}

// Seal fills in the two checksums at the start of an encoded manifest.
func Seal(b []byte) {
	if len(b) >= summaryEnd {
		copy(b[wholeEnd:], fmt.Sprintf(summaryField, Checksum(firstLine(b[summaryEnd:]))))
		copy(b, fmt.Sprintf(wholeField, Checksum(b[wholeEnd:])))
	}
}

func firstLine(data []byte) []byte {
	line, _, _ := bytes.Cut(data, []byte("\n"))
	return line
}

// marshal encodes a value that holds only strings and integers, which cannot fail.
func marshal(value any) []byte {
	data, _ := json.Marshal(value)
	return data
}

func (m *Manifest) appendTensors(b []byte) []byte {
	var layout []byte
	for i, t := range m.Tensors {
		if i == 0 || !t.Layout.Equal(m.Tensors[i-1].Layout) {
			layout = marshal(t.Layout)
		}
		b = jsonscan.AppendString(append(jsonscan.Comma(b, i), "\n{\"name\":"...), t.Name)
		b = append(append(append(b, `,"dtype":"`...), t.DType.String()...), `","shape":`...)
		b = append(append(jsonscan.AppendInts(b, t.Shape...), `,"sharding":`...), layout...)
		if t.Replica > 0 {
			b = jsonscan.AppendInt(append(b, `,"replica":`...), t.Replica)
		}
		b = append(b, '}')
	}
	return b
}

// DecodeSummary reads the manifest at url from a prefix that holds its first line.
func DecodeSummary(url string, prefix []byte) (Summary, error) {
	line := firstLine(prefix)
	if len(line) <= summaryEnd || string(line[wholeEnd:summaryEnd]) != fmt.Sprintf(summaryField, Checksum(line[summaryEnd:])) {
		return Summary{}, Damaged(url, "its checksum does not match")
	}
	var head struct {
		Version int
		Summary json.RawMessage
	}
	var summary Summary
	err := json.Unmarshal(fmt.Appendf(nil, "{%s}", line[summaryEnd:len(line)-1]), &head)
	if head.Version > Version {
		return Summary{}, fmt.Errorf("%s has format version %d: %w", url, head.Version, ErrNewer)
	}
	if err = errors.Join(err, json.Unmarshal(head.Summary, &summary), summary.Mesh.Validate()); err != nil {
		return Summary{}, Damaged(url, "%v", err)
	}
	return summary, nil
}

// Decode reads and checks the manifest at url.
func Decode(url string, data []byte) (*Manifest, error) {
	if len(data) < wholeEnd || string(data[:wholeEnd]) != fmt.Sprintf(wholeField, Checksum(data[wholeEnd:])) {
		return nil, Damaged(url, "its checksum does not match")
	}
	summary, err := DecodeSummary(url, data)
	if err != nil {
		return nil, err
	}
	m := &Manifest{Summary: summary}
	s := jsonscan.New(data)
	for key := range s.Object() {
		switch string(key) {
		case "metadata":
			s.Decode(&m.Metadata)
		case "files":
			s.Decode(&m.Files)
		case "tensors":
			m.Tensors = decodeTensors(s, bytes.Count(data, []byte("\n{\"name\":")))
		case "tree":
			m.Tree = s.Raw()
		default:
			s.Raw()
		}
	}
	if err := errors.Join(s.End(), m.validate()); err != nil {
		return nil, Damaged(url, "%v", err)
	}
	return m, nil
}

func decodeTensors(s *jsonscan.Scanner, about int) []Tensor {
	tensors := make([]Tensor, 0, about)
	layouts := map[string]*sharding.Layout{}
	var last *sharding.Layout
	var lastText []byte
	for range s.Array() {
		var t Tensor
		for key := range s.Object() {
			switch string(key) {
			case "name":
				t.Name = string(s.Text())
			case "dtype":
				s.Fail(t.DType.UnmarshalText(s.Text()))
			case "shape":
				t.Shape = s.Ints(sharding.MaxDims)
			case "replica":
				t.Replica = s.Int()
			case "sharding":
				if !s.Skip(lastText) {
					lastText = s.Raw()
					if last = layouts[string(lastText)]; last == nil {
						last = new(sharding.Layout)
						s.Fail(json.Unmarshal(lastText, last))
						layouts[string(lastText)] = last
					}
				}
				t.Layout = *last
			default:
				s.Raw()
			}
		}
		if t.Shape == nil {
			s.Failf("tensor %.80q has no shape", t.Name)
		}
		tensors = append(tensors, t)
	}
	return tensors
}
