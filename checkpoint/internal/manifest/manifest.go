// Package manifest encodes and checks manifest.json, the file whose existence commits a checkpoint.
package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/waypost/waypost/checkpoint/tensor"
	"github.com/waypost/waypost/sharding"
)

const (
	// Name is the manifest's name in a checkpoint's folder.
	Name = "manifest.json"
	// Version is the newest format that this build reads, and the one that it writes.
	Version = 1
	// MaxSize limits a manifest: room for over a million tensors.
	MaxSize = 512 << 20
	// MaxSummary limits the first line, which holds the metrics.
	MaxSummary = 128 << 10
)

var (
	// ErrDamaged matches every DamageError.
	ErrDamaged = errors.New("damaged")
	// ErrNewer means that a later version of waypost wrote the checkpoint.
	ErrNewer = errors.New("the checkpoint's format is newer than this waypost reads; upgrade waypost")
)

// DamageError reports a file that is missing, has the wrong size or fails a checksum.
type DamageError struct {
	URL     string
	Problem string
}

// Damaged formats a DamageError.
func Damaged(url, format string, args ...any) error {
	return &DamageError{url, fmt.Sprintf(format, args...)}
}

func (e *DamageError) Error() string { return e.URL + " is damaged: " + e.Problem }
func (e *DamageError) Unwrap() error { return ErrDamaged }

// Manifest describes a checkpoint.
type Manifest struct {
	Summary
	Metadata map[string]string
	Files    []File
	Tensors  []Tensor
	Tree     []byte // as package tree encodes it
}

// Summary is the manifest's first line: what a listing shows and retention decides by.
type Summary struct {
	Step    int64             `json:"step"`
	Time    time.Time         `json:"time"`
	Reason  string            `json:"reason"`
	Finite  bool              `json:"finite"`
	Bytes   int64             `json:"bytes"` // of all data files
	Mesh    sharding.Mesh     `json:"mesh"`
	Metrics map[string]Metric `json:"metrics,omitempty"`
}

// Metric is a number whose JSON is a string when it is not finite.
type Metric float64

// Finite reports whether m is neither NaN nor infinite.
func (m Metric) Finite() bool { return math.Abs(float64(m)) <= math.MaxFloat64 }

// MarshalJSON writes a number, or "NaN", "+Inf" or "-Inf".
func (m Metric) MarshalJSON() ([]byte, error) {
	if m.Finite() {
		return json.Marshal(float64(m))
	}
	return json.Marshal(fmt.Sprint(float64(m)))
}

// UnmarshalJSON reads what MarshalJSON writes.
func (m *Metric) UnmarshalJSON(data []byte) error {
	value, err := strconv.ParseFloat(strings.Trim(string(data), `"`), 64)
	*m = Metric(value)
	return err
}

// File describes one data file.
type File struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	// Header is the number of bytes before the data, and Checksum their checksum. They hold the
	// checksums of the data's blocks.
	Header   int    `json:"header"`
	Checksum string `json:"checksum"`
	Rank     int    `json:"rank"`
	// Tensors bounds the indexes of the tensors in the file: from the first, to before the second.
	Tensors [2]int `json:"tensors"`
}

// Tensor describes one global tensor. The shape of a per-rank tensor is that of one of its ranks.
type Tensor struct {
	Name   string
	DType  tensor.DType
	Shape  []int
	Layout sharding.Layout
	// Replica says which of the ranks that hold a box wrote it, by position among them.
	Replica int
}

// validate makes sure that nothing in m leads a reader outside the folder or out of bounds.
func (m *Manifest) validate() error {
	names := make(map[string]bool, len(m.Files))
	for _, f := range m.Files {
		switch {
		case f.Name == "" || f.Name[0] == '.' || strings.ContainsAny(f.Name, "/\\\x00") || names[f.Name]:
			return fmt.Errorf("file name %.80q is repeated or not allowed", f.Name)
		case f.Header < 8 || int64(f.Header) > f.Size || f.Rank < 0 || f.Rank >= m.Mesh.Size(),
			f.Tensors[0] < 0 || f.Tensors[0] > f.Tensors[1] || f.Tensors[1] > len(m.Tensors):
			return fmt.Errorf("the entry of file %.80q is out of range", f.Name)
		}
		names[f.Name] = true
	}
	for _, t := range m.Tensors {
		described := tensor.Tensor{DType: t.DType, Shape: t.Shape, Layout: t.Layout}
		if err := described.Validate(m.Mesh); err != nil {
			return fmt.Errorf("tensor %.80q: %w", t.Name, err)
		}
	}
	return nil
}
